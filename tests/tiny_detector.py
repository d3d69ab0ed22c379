"""Tiny ONNX detectors in every supported format. They find dark squares, so haze hides those."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from didh_ros.detection import coco
from didh_ros.detection.formats import STRIDES, generate_anchors
from didh_ros.io.image_writer import write_image
from tests.synthetic_images import add_fog, make_clear_image

SIDE = 32
ULTRALYTICS_LAYOUTS = ("v5", "v8", "end_to_end", "rt_detr_scores", "rt_detr_rows")
_CAR_INDEX, _CLASS_COUNT = 2, 80
_MAX_ROWS = 20


class _GraphBuilder:
    """Collects nodes and initializers. An input that is not a name becomes an initializer."""

    def __init__(self, dtype=np.float32):
        self.nodes, self.initializers, self.dtype = [], [], dtype

    def add_node(self, operator, *inputs, output_count=1, **attributes):
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        outputs = [f"{operator}_{len(self.nodes)}_{index}" for index in range(output_count)]
        self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
        return outputs[0] if output_count == 1 else outputs

    def add_slice(self, tensor, start, end, axis):
        return self.add_node("Slice", tensor, [start], [end], [axis])

    def save_model(self, path, input_shape, output_shape, opset, metadata=None):
        """The last node computes the output."""
        self.nodes[-1].output[0] = "output"
        element_type = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        graph = helper.make_graph(
            self.nodes,
            "tiny",
            [helper.make_tensor_value_info("images", element_type, input_shape)],
            [helper.make_tensor_value_info("output", element_type, output_shape)],
            self.initializers,
        )
        model = helper.make_model(
            graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8
        )
        helper.set_model_props(model, metadata or {})
        onnx.save(model, path, format="protobuf")
        return path

    def _add_constant(self, value):
        array = np.asarray(value)
        array = array.astype(self.dtype if array.dtype.kind == "f" else np.int64)
        self.initializers.append(numpy_helper.from_array(array, f"c{len(self.initializers)}"))
        return self.initializers[-1].name


def write_detector(
    path, darker_than=60, extra_operator=None, *, decoded=False, batch=1, size=416, polarity=1
):
    """Write a YOLOX in which a 32-pixel cell is a car if its blue is under `darker_than`.

    `batch` may name a dynamic axis. With a `polarity` of -1, blue must be over `darker_than`.
    """
    builder, levels, value_count = _GraphBuilder(), [], 5 + _CLASS_COUNT
    add = builder.add_node
    for stride in STRIDES:
        kernel, bias = np.zeros((value_count, 3, stride, stride)), np.full(value_count, -20.0)
        bias[:4], bias[5 + _CAR_INDEX] = (0.5, 0.5, 0, 0), 20
        if stride == SIDE:
            kernel[4, 0], bias[4] = -0.1 * polarity / SIDE**2, 0.1 * polarity * darker_than
        raw = add("Conv", "images", kernel, bias, strides=[stride] * 2)
        scores = add(extra_operator or "Sigmoid", builder.add_slice(raw, 4, value_count, 1))
        maps = add("Concat", builder.add_slice(raw, 0, 4, 1), scores, axis=1)
        levels.append(add("Reshape", maps, [int(batch == 1), value_count, (size // stride) ** 2]))
    output = add("Transpose", add("Concat", *levels, axis=2), perm=[0, 2, 1])
    anchors = generate_anchors(size, size)
    if decoded:
        cells = add("Add", builder.add_slice(output, 0, 2, 2), anchors[:, :2])
        sides = add("Exp", builder.add_slice(output, 2, 4, 2))
        boxes = add("Mul", add("Concat", cells, sides, axis=2), anchors[:, 2:])
        add("Concat", boxes, builder.add_slice(output, 4, value_count, 2), axis=2)
    output_shape = [len(anchors), value_count] if batch == 1 else ["anchors", "values"]
    return builder.save_model(path, [batch, 3, size, size], [batch, *output_shape], 11)


def write_ultralytics_detector(
    path, layout="v8", *, names=coco.LABELS, size=128, batch=1, dtype=np.float32, opset=17
):
    """Write a detector in one of ULTRALYTICS_LAYOUTS, with a square input of `size`.

    A 32-pixel cell is an object of class 2 if its blue is under 60. With `names` None, the file
    has 80 classes and no metadata.
    """
    builder, class_count = _GraphBuilder(dtype), len(names or coco.LABELS)
    add, box_levels, score_levels = builder.add_node, [], []
    for stride in STRIDES:
        cells = add("AveragePool", "images", kernel_shape=[stride] * 2, strides=[stride] * 2)
        if stride == SIDE and batch == 1:
            cells = _add_attention_nodes(builder, cells, size // stride)
        kernel, bias = np.zeros((class_count, 3, 1, 1)), np.full(class_count, -20.0)
        if stride == SIDE:
            kernel[_CAR_INDEX, 2], bias[_CAR_INDEX] = -25.5, 6
        distances = add("Conv", cells, np.zeros((4, 3, 1, 1)), np.full(4, 0.5))
        box_levels.append(add("Reshape", distances, [0, 4, -1]))
        score_levels.append(add("Reshape", add("Conv", cells, kernel, bias), [0, class_count, -1]))
    anchors = generate_anchors(size, size).T
    centres, strides = anchors[:2] + 0.5, anchors[2:]
    # Distances of half a cell become corners, or else a centre and a size.
    is_corners, is_rt_detr = layout == "end_to_end", layout.startswith("rt_detr")
    signs = np.array([-1.0, -1, 1, 1] if is_corners else [0.0, 0, 2, 2])[:, None]
    origins = np.vstack([centres, centres * is_corners])
    boxes = add("Add", add("Mul", add("Concat", *box_levels, axis=2), signs), origins)
    boxes = add("Mul", boxes, strides / (size if is_rt_detr else 1))
    scores = add("Sigmoid", add("Concat", *score_levels, axis=2))
    output_shape = _add_output_nodes(builder, layout, boxes, scores, class_count, len(anchors.T))
    metadata = {"stride": "32", "task": "detect", "names": str(dict(enumerate(names or ())))}
    metadata |= {"head": "RTDETRDecoder"} if is_rt_detr else {}
    return builder.save_model(
        path, [batch, 3, size, size], [batch, *output_shape], opset, names and metadata
    )


def _add_attention_nodes(builder, cells, side):
    """Add a near-identity attention block with a fixed size, as a static YOLO11 export has."""
    add = builder.add_node
    values = add("Reshape", add("Conv", cells, np.eye(3)[..., None, None]), [1, 1, 3, side**2])
    weights = add(
        "Softmax", add("MatMul", add("Transpose", values, perm=[0, 1, 3, 2]), values), axis=3
    )
    attended = add("Reshape", add("MatMul", values, weights), [1, 3, side, side])
    return add("Add", cells, add("Mul", attended, 0.01))


def _add_output_nodes(builder, layout, boxes, scores, class_count, anchor_count):
    """Arrange N x 4 x A `boxes` and N x C x A `scores` as `layout`; return one image's shape."""
    add = builder.add_node
    if layout == "v8":
        add("Concat", boxes, scores, axis=1)
        return [4 + class_count, anchor_count]
    boxes, scores = (add("Transpose", tensor, perm=[0, 2, 1]) for tensor in (boxes, scores))
    if layout == "rt_detr_scores":
        add("Concat", boxes, scores, axis=2)
        return [anchor_count, 4 + class_count]
    best_scores, classes = add("TopK", scores, [1], axis=2, output_count=2)
    if layout == "v5":
        add("Tile", add("Concat", boxes, best_scores, scores, axis=2), [1, 3, 1])
        return [3 * anchor_count, 5 + class_count]
    best_scores, indices = add("TopK", best_scores, [_MAX_ROWS], axis=1, output_count=2)
    boxes = add("GatherElements", boxes, add("Tile", indices, [1, 1, 4]), axis=1)
    classes = add("Cast", add("GatherElements", classes, indices, axis=1), to=TensorProto.FLOAT)
    add("Concat", boxes, best_scores, classes, axis=2)
    return [_MAX_ROWS, 6]


def make_street(seed):
    """Return a clear 640x384 image with black squares on the detector's grid, and their boxes."""
    image = np.maximum(make_clear_image(seed, 640, 384), [0, 0, 110]).astype(np.uint8)
    cells = np.random.default_rng(seed).choice(20 * 6, 3, replace=False)
    corners = [(int(cell % 20) * SIDE, int(6 + cell // 20) * SIDE) for cell in cells]
    for left, top in corners:
        image[top : top + SIDE, left : left + SIDE] = 0
    return image, [(left, top, left + SIDE, top + SIDE) for left, top in corners]


def write_foggy_streets(directory, count):
    """Write `count` foggy images and their COCO annotations to `directory`."""
    truth = {"images": [], "annotations": [], "categories": [{"id": 3, "name": "car"}]}
    for seed in range(count):
        image, boxes = make_street(seed)
        write_image(directory / "images" / f"{seed}.png", add_fog(image)[..., ::-1])
        truth["images"].append({"id": seed, "file_name": f"{seed}.png"})
        truth["annotations"] += [
            {"image_id": seed, "category_id": 3, "bbox": [left, top, SIDE, SIDE]}
            for left, top, _, _ in boxes
        ]
    (directory / "boxes.json").write_text(json.dumps(truth))
    return directory

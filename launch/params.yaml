# An example for `params_file:=`, for `rgb_topic:=/front/image_raw,/rear/image_raw`.
# Each node is in its camera's namespace. docs/nodes.md lists every parameter.
/**/dehaze_node:
  ros__parameters:
    max_gain: 6.0
/rear/dehaze_node:
  ros__parameters:
    strength: 0.7

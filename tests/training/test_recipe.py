import pytest

from tests.training.fixtures import LEGACY_MODEL
from training.checkpoint import load_trained_network
from training.recipe import CONFIGS_DIRECTORY, Source, load_recipe
from training.request import TrainingRequest


def test_every_configuration_loads():
    names = [path.stem for path in CONFIGS_DIRECTORY.glob("*.yaml")]
    assert "default" in names
    assert all(load_recipe(name).sources for name in names)


def test_a_utf_16_file_with_crlf_extends_a_shipped_recipe(tmp_path):
    path = tmp_path / "recipe.yaml"
    path.write_bytes("extends: paper\r\noptimiser:\r\n  rate: 1e-3\r\n".encode("utf-16"))
    recipe = load_recipe(str(path), ["losses.adversarial={}"])
    assert (recipe.optimiser.rate, recipe.optimiser.betas) == (1e-3, (0.5, 0.9))
    assert not recipe.losses.adversarial


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("losses.sim=1", "losses.sim"),
        ("network.sacca=1", "network.sacca"),
        ("steps", "NAME=VALUE"),
        ("sources=[{use: clear, skip: [0014]}]", r"skip\.0: .*string"),
        ("sources=[{use: pairs, onto: [a]}]", "`onto` needs"),
        ("network.refiner_widths=[8]", "refiner_widths must have four"),
        ("detection.crop=[100,100]", "multiples of 32"),
        ("refinement.size=64", "must not exceed"),
        ("card.licence=free", "card.licence"),
    ],
)
def test_an_invalid_setting_is_named(override, message):
    with pytest.raises(ValueError, match=message):
        load_recipe("default", [override])


def test_a_recipe_that_extends_itself_is_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, base in ("aa", "bc", "cb"):
        (tmp_path / f"{name}.yaml").write_text(f"extends: ./{base}.yaml")
    with pytest.raises(ValueError, match=r"a\.yaml extends itself"):
        load_recipe("a.yaml")
    with pytest.raises(ValueError, match=r"itself: b\.yaml -> c\.yaml -> b\.yaml"):
        load_recipe("b.yaml")


@pytest.mark.parametrize("name", ["open_start", "open", "open_tune", "open_calibrate"])
def test_the_open_recipes_use_only_commercially_licensed_data(name):
    recipe = load_recipe(name)
    licensed = {source.folder for source in recipe.sources if source.licence and source.credit}
    used = {source.folder for source in recipe.sources if source.use != "blank"}
    assert licensed == used == {"open/open_images", "open/carla_streets", "clear/carla"}
    assert not recipe.needs_target_model
    assert (recipe.card.licence, recipe.card) == ("commercial", load_recipe("open").card)


def test_a_permissive_card_does_not_cover_added_data(tmp_path):
    def get_licence(config, *overrides):
        request = TrainingRequest(config, overrides, has_data=True, clear=[tmp_path])
        return request.build_recipe().card.licence

    assert [get_licence("open_start"), get_licence("target")] == ["unknown", "non-commercial"]
    assert get_licence("open_start", "card.licence=commercial") == "commercial"


@pytest.mark.parametrize("config", ["default", "distil", "polish", "imx250myr"])
def test_without_a_detector_the_refiner_and_highlight_limit_stay_as_they_were(config, refined_run):
    for start_path in (LEGACY_MODEL, refined_run):
        recipe = TrainingRequest(config, has_data=True, start_from=start_path).build_recipe()
        stored = load_trained_network(start_path)[1]
        assert recipe.network.refiner_widths == stored.refiner_widths
        assert recipe.network.highlight_slope == stored.highlight_slope
        assert (recipe.refinement_sample_count, recipe.needs_target_model) == (0, False)


def test_with_a_detector_an_old_model_gains_a_refiner():
    request = TrainingRequest(has_data=True, start_from=LEGACY_MODEL, detector="any.onnx")
    network, default = request.build_recipe().network, load_recipe("default").network
    assert (network.widths, network.refiner_widths) == ((8, 8, 8, 8), default.refiner_widths)
    assert network.highlight_slope == default.highlight_slope > 0


def test_refinement_samples_need_a_source_with_a_true_target():
    recipe = load_recipe("default")
    assert recipe.refinement_sample_count > 0
    assert recipe.merge_settings(sources=[Source(use="clear")]).refinement_sample_count == 0

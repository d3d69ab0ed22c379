import numpy as np
import pytest
import torch

from didh_ros import demosaic
from didh_ros.networks import generator
from didh_ros.networks.heads import polar, texture
from tests.synthetic_images import make_clear_image
from training.data import polar_simulator


def test_the_generator_has_the_papers_structure():
    network = generator.Generator(3, 3, (8, 8, 16, 16), key_grid=4)
    assert [len(part) for part in (network.encoder, network.skips, network.decoder)] == [4, 4, 4]
    assert {type(skip) for skip in network.skips} == {generator.Saca}
    output, bottleneck = network(torch.rand(2, 3, 48, 32))
    assert (output.shape, bottleneck.shape) == ((2, 3, 48, 32), (2, 16 + 48, 3, 2))


def test_the_non_local_operation_reaches_across_the_image():
    features = torch.rand(1, 4, 32, 32, requires_grad=True)
    generator.NonLocal(4, 8, None)(features)[0, :, 0, 0].sum().backward()
    assert features.grad[0, :, -1, -1].abs().sum() > 0


class TestPolarization:
    def simulate_light(self, seed):
        rng = np.random.default_rng(seed)
        clear = make_clear_image(seed, 64, 64).astype(np.float32) / 255
        distance = np.tile(np.linspace(0.05, 0.3, 64, dtype=np.float32), (64, 1))
        classes = polar_simulator.estimate_classes(clear, distance)
        return polar_simulator.simulate_light(clear, distance, classes, rng, is_linear=seed % 2)

    @pytest.mark.parametrize("seed", range(8))
    def test_true_parameters_invert_the_haze(self, seed):
        light = self.simulate_light(seed)
        along = light.s1 * np.cos(2 * light.angle) + light.s2 * np.sin(2 * light.angle)
        parts = (light.intensity, along, light.p_a, light.p_t, light.a_inf)
        i, pi, p_a, p_t, a_inf = (torch.tensor(part, dtype=torch.float64) for part in parts)
        t = polar.compute_transmitted_light(i, pi, p_a, p_t, pole=0)
        radiance = t * polar.compute_radiance_gain(i, t, a_inf, floor=0)
        is_well_conditioned = (p_a - p_t).abs().numpy() > 0.005
        assert is_well_conditioned.mean() > 0.3
        for actual, expected in ((t, light.transmitted), (radiance, light.radiance)):
            assert np.abs(actual.numpy() - expected)[is_well_conditioned].max() < 1e-4

    @pytest.mark.parametrize("seed", range(4))
    def test_p_t_is_recovered_from_texture(self, seed):
        p_t, p_a = np.random.default_rng(seed).uniform(0, 0.4, 2).tolist()
        scene = torch.tensor(make_clear_image(seed, 64, 64).mean(2) / 255).float()[None, None]
        transmission = torch.linspace(0.4, 0.8, 64)
        t, a = scene * transmission, 0.9 * (1 - transmission)
        sums = texture.sum_window(
            texture.compute_moments(t + a, p_t * t + p_a * a, 2), texture.WIDE
        )
        assert (texture.fit_slope(sums, 0.5) - p_t).abs().median() < 0.02
        flat = texture.compute_moments(*torch.ones(2, 1, 1, 8, 8), 2)
        assert texture.fit_slope(flat, 0.5).unique().tolist() == [0.5]

    def test_the_formulas_are_safe_at_their_poles(self):
        one, p = torch.ones(1, dtype=torch.float16), torch.full((1,), 0.1, dtype=torch.float16)
        assert polar.compute_transmitted_light(one, p * 2, p, p, polar.POLE_WIDTH) == 0
        assert polar.compute_radiance_gain(one, 0 * one, one, polar.MIN_TRANSMISSION) < 17

    def test_the_simulated_mosaic_demosaics_to_its_light(self):
        light = self.simulate_light(0)
        sites = torch.from_numpy(polar_simulator.simulate_exposure(light, np.random.default_rng(0)))
        mosaic = (torch.nn.functional.pixel_shuffle(sites, 4)[0].numpy() * 65535).astype(np.uint16)
        planes = demosaic(mosaic, "imx250myr", bits=16)
        expected = 2 * np.array([light.intensity, light.s1, light.s2]).mean((1, 2))
        np.testing.assert_allclose(
            planes.stokes.mean((1, 2)) / 65535, expected, atol=0.003, rtol=0.015
        )

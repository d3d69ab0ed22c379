import pytest
import torch
from torch.nn import functional as F

from didh_ros.model.contract import SMOOTHING_GRID, STATE_SHAPE
from didh_ros.model.heads import RGB_MAPS
from didh_ros.networks.estimate import Estimate
from didh_ros.networks.stages.smoothing import smooth_estimate


@pytest.mark.parametrize("seed", range(3))
def test_no_change_in_one_cell_leaks_through_a_full_carry(seed):
    torch.manual_seed(seed)
    seen = torch.rand(1, 3, 64, 64)
    state, cell_means = torch.zeros(STATE_SHAPE), []
    for carry in (0.0, 1.0):
        gain, offset = F.interpolate(torch.rand(2, 3, 8, 8), (64, 64)).split(1)
        estimate = Estimate(1 + gain, -offset, torch.ones(1), seen)
        smoothed, state = smooth_estimate(estimate, state, torch.tensor(carry), RGB_MAPS)
        added = (smoothed.gain - 1) * seen + smoothed.offset
        cell_means.append(F.adaptive_avg_pool2d(added, SMOOTHING_GRID))
    torch.testing.assert_close(*cell_means, atol=1e-5, rtol=0)

import torch

from dpe_cli.operators.scattering import MIN_TRANSMISSION, Medium, Scattering


def test_recover_radiance_inverts_the_forward_map():
    medium = Medium(torch.rand(2, 3, 1, 1), 1 + torch.rand(2, 3, 1, 1))
    operator = Scattering(medium, 0.3 + 0.7 * torch.rand(2, 1, 5, 6))
    radiance = torch.rand(2, 3, 5, 6)
    torch.testing.assert_close(operator.recover_radiance(operator.apply(radiance)), radiance)


def test_recover_radiance_limits_its_gain():
    airlight = torch.full((1, 3, 1, 1), 0.8)
    operator = Scattering(Medium(airlight), torch.zeros(1, 1, 1, 1))
    expected = airlight - 0.01 / MIN_TRANSMISSION
    torch.testing.assert_close(operator.recover_radiance(airlight - 0.01), expected)

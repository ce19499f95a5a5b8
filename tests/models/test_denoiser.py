import pytest
import torch

from dpe_cli.imaging.tensors import to_tensor
from dpe_cli.models.denoiser import NOISE_LEVELS, DenoiserBank, DenoiserProposer, to_denoiser_input
from dpe_cli.models.registry import IMAGE_DENOISERS, TRANSMISSION_DENOISERS
from dpe_cli.models.weights import load_weights
from tests.helpers import to_uint8


@pytest.fixture
def denoisers():
    return load_weights(IMAGE_DENOISERS.get_path(), torch.device("cpu"))


@pytest.mark.parametrize("level", [*NOISE_LEVELS, 40])
@pytest.mark.parametrize("channels", [slice(1, 2), slice(0, 3)], ids=["gray", "rgb"])
def test_each_denoiser_removes_its_noise_level(denoisers, image, level, channels):
    clean = to_tensor(to_uint8(image)[:80, :80, channels])
    noisy = clean + level / 255 * torch.randn_like(clean)
    result = DenoiserProposer(denoisers, [level], [1]).propose(0, noisy, noisy, True).value
    assert (result - clean).std() < (0.9 if level < 6 else 0.7) * level / 255


def test_luminance_only_proposal_keeps_color_differences(denoisers):
    noisy = 0.5 + 0.05 * torch.randn(1, 3, 30, 30)
    proposer = DenoiserProposer(denoisers, [10], [1], is_luminance_only=True)
    result = proposer.propose(0, noisy, noisy, True).value
    torch.testing.assert_close(result.diff(dim=1), noisy.diff(dim=1))
    assert result.mean(dim=1).std() < noisy.mean(dim=1).std() / 2


@pytest.mark.parametrize("descriptor", [IMAGE_DENOISERS, TRANSMISSION_DENOISERS])
def test_shipped_denoisers_have_the_architecture_of_the_paper(descriptor):
    networks = load_weights(descriptor.get_path(), torch.device("cpu")).nets
    assert [network.level for network in networks] == list(range(2, 21, 2))
    for network in networks:
        layers = [network.head, *network.body, network.tail]
        assert [layer.dilation[0] for layer in layers] == [1, 2, 3, 4, 3, 2, 1]
        assert {layer.kernel_size for layer in layers} == {(3, 3)}
        assert not list(network.buffers())


def test_folding_batch_norm_keeps_the_output(monkeypatch):
    monkeypatch.setenv("DPE_FLOAT32", "1")
    model, inputs = DenoiserBank(8), to_denoiser_input(torch.rand(4, 3, 20, 20))
    torch.nn.init.normal_(model.get_denoiser(6).tail.weight)
    model.get_denoiser(6)(inputs)  # Updates the running statistics.
    folded = model.to_inference_model().get_denoiser(6)
    torch.testing.assert_close(folded(inputs), model.eval().get_denoiser(6)(inputs))


def test_tiled_denoising_matches_whole(denoisers, monkeypatch):
    monkeypatch.setenv("DPE_FLOAT32", "1")
    noisy, denoiser = torch.rand(1, 3, 70, 90), denoisers.get_denoiser(10)
    torch.testing.assert_close(denoiser.denoise(noisy, max_tile_side=32), denoiser.denoise(noisy))

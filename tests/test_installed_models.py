"""The jobs that people bring, on the real libraries, with random weights."""

import copy
import importlib
import sys

import pytest
import torch

from autograd_fix import out_of_place

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module", autouse=True)
def models():
    """Torchvision's CUDA build cannot register its ops with a CPU torch. No model here needs them."""
    with pytest.MonkeyPatch.context() as patch:
        if "torchvision" not in sys.modules:
            patch.setattr(torch.library, "register_fake", lambda *_, **__: lambda function: function)
        return importlib.import_module("torchvision.models")


def test_opacus_gets_the_gradient_of_each_sample_of_a_resnet(models):
    from opacus import PrivacyEngine

    torch.manual_seed(0)
    original = models.resnet18(num_classes=3, norm_layer=lambda width: torch.nn.GroupNorm(4, width))
    images, labels = torch.randn(2, 3, 32, 32), torch.tensor([0, 2])

    def private_step(model):
        model, optimizer, _ = PrivacyEngine().make_private(
            module=model,
            optimizer=torch.optim.SGD(model.parameters(), lr=0.1),
            data_loader=torch.utils.data.DataLoader(list(zip(images, labels, strict=True)), batch_size=2),
            noise_multiplier=1.0,
            max_grad_norm=1.0,
        )
        torch.nn.functional.cross_entropy(model(images.clone().requires_grad_()), labels).backward()
        per_sample = model._module.conv1.weight.grad_sample.clone()
        optimizer.step()
        return per_sample

    with pytest.raises(RuntimeError, match="is a view and is being modified inplace"):
        private_step(copy.deepcopy(original))
    model = out_of_place(copy.deepcopy(original))
    per_sample = private_step(model)
    for image, label, found in zip(images, labels, per_sample, strict=True):
        loss = torch.nn.functional.cross_entropy(original(image[None]), label[None])
        torch.testing.assert_close(
            found, torch.autograd.grad(loss, original.conv1.weight)[0], rtol=1e-3, atol=1e-4
        )
    assert not torch.equal(model.fc.weight, original.fc.weight)


def test_captum_takes_gradients_through_its_hooks_on_a_densenet(models):
    from captum.attr import GuidedBackprop

    torch.manual_seed(0)
    original = models.DenseNet(4, (1, 2), 8, num_classes=3).eval()
    image = torch.randn(1, 3, 32, 32, requires_grad=True)
    model = out_of_place(copy.deepcopy(original))
    found = GuidedBackprop(model).attribute(image, target=1)

    def guided(layer, inputs, output):
        output.register_hook(lambda gradient: gradient.clamp(min=0))

    for layer in original.modules():
        if isinstance(layer, torch.nn.ReLU):
            layer.register_forward_hook(guided)
    torch.testing.assert_close(found, torch.autograd.grad(original(image)[0, 1], image)[0])
    for layer in model.modules():
        if not list(layer.children()):
            layer.register_full_backward_hook(lambda *_: None)
    torch.testing.assert_close(model(image), original(image))


def test_ctrl_trains_with_an_input_that_requires_grad():
    from transformers import CTRLConfig, CTRLLMHeadModel

    torch.manual_seed(0)
    config = CTRLConfig(vocab_size=11, n_positions=8, n_embd=8, dff=8, n_layer=2, n_head=2)
    original, ids = CTRLLMHeadModel(config).eval(), torch.tensor([[1, 5, 3]])
    model = copy.deepcopy(original)
    model.transformer.w.requires_grad_(False)
    model.enable_input_require_grads()
    with pytest.raises(RuntimeError, match="leaf Variable that requires grad"):
        model(ids)
    found, expected = (each(ids).logits for each in (out_of_place(model), original))
    torch.testing.assert_close(found, expected)
    gradients = [
        torch.autograd.grad(out[..., 0].sum(), each.transformer.h[0].ffn[0].weight)
        for out, each in ((found, model), (expected, original))
    ]
    torch.testing.assert_close(*gradients)

"""The expressions and calls that generated statements are made of."""

from __future__ import annotations


def table(text: str) -> list[str]:
    return [entry.strip() for entry in text.split(";")]


# In a template, @ is the tensor, $ an operand and ? a mask.
SAVES_NOTHING = table("@ + 1; @ * 2; -@; @ + $; @ - $; @.clone(); @ / 3; @.cumsum(0); @.flip(0); 1 - @")
SAVES = table(
    """@.sigmoid(); torch.tanh(@); F.relu(@); (@ / 8).exp(); @.softmax(-1); @.sin(); @ * $; @ ** 2; F.gelu(@);
    @ / (@.norm() + 1); @.abs(); @.clamp(min=0.1); torch.where(?, @, $); @.masked_fill(?, 0.5); F.silu(@);
    @ - @.max(); F.normalize(@, dim=-1); torch.maximum(@, $); F.log_softmax(@, -1); @ * @.mean();
    F.leaky_relu(@); @ - @.logsumexp(0); torch.stack([@, @]).sum(0); F.dropout(@, 0.25); @[ids]"""
)
SAME_STORAGE = table(
    """@; @; @[:]; @[...]; @.contiguous(); @.view_as(@); @.float(); @.to(torch.float32); torch.as_tensor(@);
    @.unsqueeze(0).squeeze(0); @.reshape(@.shape); F.dropout(@, 0.5, False); @.detach(); @.cpu();
    @[None][0]"""
)
TRANSPOSES = table("@.t(); @.T; @.transpose(0, 1); @.permute(1, 0); torch.einsum('ij->ji', @)")
ROWS = table(
    """@[0]; @[1]; @[-1]; @[:, 0]; @[:, 2]; @.diagonal(); @.select(0, 2); @.flatten()[4:8];
    @.narrow(1, 1, 1).squeeze(1); @[0]; @[:, 1]; @.unbind(0)[1]; @.chunk(2)[0][0]"""
)
CASTS = table("@.double(); @.double(); @.to(torch.float64); @.bfloat16(); @.to(dtype=torch.bfloat16)")
METHODS = table(
    """add_($); mul_($); sub_($, alpha=2); div_(2); add_(1); mul_(0.5); relu_(); sigmoid_(); tanh_(); neg_();
    clamp_(min=0.2); clamp_(-0.5, 0.5); masked_fill_(?, 0.25); copy_($); zero_(); fill_(0.5); abs_(); sin_();
    addcmul_($, $); pow_(2); cumsum_(0); index_fill_(0, ids, 0.5); gt_(0.3); uniform_()"""
)
FUNCTIONS = table(
    """F.relu(@, inplace=True); F.relu(@, True); F.leaky_relu(@, 0.1, inplace=True); torch.relu_(@);
    F.silu(@, inplace=True); F.elu(@, inplace=True); F.hardtanh(@, inplace=True); torch.sigmoid_(@);
    F.dropout(@, 0.25, inplace=True); torch.clamp_(@, min=0.1)"""
)
UNTRACKED = table("@.data.mul_(-0.5); @.data.add_(1); @.data -= 0.75; @.data[0] = -2.0; @.data.fill_(-0.3)")
LAYERS = table(
    """nn.ReLU(inplace=True); nn.ReLU(True); nn.LeakyReLU(0.1, inplace=True); nn.SiLU(inplace=True);
    nn.ELU(inplace=True); nn.Dropout(0.25, inplace=True); nn.ReLU6(inplace=True); nn.Linear(4, 4);
    nn.Linear(4, 4); nn.Linear(4, 4); nn.Identity(); nn.Sigmoid(); nn.Tanh(); nn.LayerNorm(4); nn.ReLU()"""
)

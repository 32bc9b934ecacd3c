"""Bodies of functions of x and y, both [4, 12], for the tests of tracing."""


def cases(text):
    return [case.strip() for line in text.splitlines() for case in line.split("  |  ") if case.strip()]


ON_FLOATS = cases("""
x + y  |  torch.add(x, y, alpha=2)  |  x - y  |  1 - x  |  torch.rsub(x, y, alpha=3)  |  x * y  |  x / y  |  2 / x
-x  |  x // 2  |  x % 2  |  torch.fmod(x, 2)  |  torch.div(x, 2, rounding_mode="trunc")
x.div(2, rounding_mode="floor")  |  x**2  |  x**3  |  x**0  |  x**-2  |  x**0.5  |  x**-0.5  |  x.abs() ** 1.5  |  2**x
x.square()  |  x.reciprocal()  |  abs(x)  |  x.sign()  |  x.sgn()  |  x.floor()  |  x.ceil()  |  x.round()  |  x.trunc()
x.frac()  |  x.round(decimals=1)  |  x.sqrt()  |  x.rsqrt()  |  x.exp()  |  x.exp2()  |  x.expm1()  |  x.log()
x.log2()  |  x.log10()  |  x.log1p()  |  x.clamp(-50, 50).sin()  |  x.clamp(-50, 50).cos()  |  x.erf()  |  x.tanh()
x.sigmoid()  |  torch.special.expit(x)  |  torch.maximum(x, y)  |  torch.min(x, y)  |  x.clamp(-1, 1)  |  x.clamp(min=0)
x.clamp(max=1)  |  x.clamp_min(0)  |  x.clamp(1, -1)  |  x.clamp_max(y)  |  x.clamp(min=y)
x.clip(-y.abs() - 1, y.abs())  |  torch.lerp(x, y, 0.75)  |  torch.addcmul(x, y, y, value=2)
torch.addcdiv(x, y, y.abs() + 1)  |  x.nan_to_num()  |  x.nan_to_num(1.0, 2.0, -3.0)  |  F.relu(x)  |  F.relu6(x)
F.hardtanh(x)  |  F.leaky_relu(x, 0.2)  |  F.prelu(x, y[0].detach())  |  F.threshold(x, 1, 5)  |  F.elu(x)
F.elu(x, 2.0)  |  F.selu(x)  |  F.celu(x, 2.0)  |  F.silu(x)  |  F.mish(x)  |  F.glu(x)  |  F.softsign(x)
F.gelu(x.clamp(-1e30, 1e30))  |  F.gelu(x, approximate="tanh")  |  F.softplus(x)  |  F.softplus(x, 2, 3)
F.logsigmoid(x)  |  F.hardswish(x)  |  F.hardsigmoid(x)  |  F.hardshrink(x)  |  F.softshrink(x)  |  F.tanhshrink(x)
F.dropout(x, training=False)  |  x < y, x <= 1, x > y, x >= 0, x == y, x != 0.5  |  x.isnan(), x.isinf(), x.isfinite()
torch.logical_and(x, y), torch.logical_or(x, y), torch.logical_xor(x, y), torch.logical_not(x)
torch.where(x > 0, x, y)  |  torch.where(x > 0, x, 0)  |  x.where(x < y, -inf)  |  x.masked_fill(y > 0, 3)
torch.where(x > 0, x, torch.zeros_like(x))  |  x * torch.ones_like(y)  |  torch.full_like(x, 2, dtype=torch.int8)
x + x.new_zeros(12), x.new_ones(4, 12), x.new_full((2,), 3)  |  x * ~((x > 0) * (y > 0))  |  (x > 0) + (y > 0)
torch.where(~torch.maximum(x > 0, x > 9), x, 0)  |  x + (x.round() - x).detach()  |  x * x.detach()  |  x * x.data
x * torch.no_grad()(lambda: x.abs().amax())()  |  x + torch.no_grad()(lambda: x[:1] * 2 + x.float())()
torch.no_grad()(lambda: x.float())()  |  x.half()  |  x.bfloat16().float()  |  x.double()  |  x.bool()  |  x.type_as(y)
x.int()  |  x.long()  |  x.int().float() + y  |  x.nan_to_num().clamp(-1e4, 1e4).to(torch.uint8)
x.nan_to_num().clamp(-1e4, 1e4).to(torch.int8)  |  x.detach().to(torch.float8_e4m3fn).float()
x.detach().to(torch.float8_e5m2).float()  |  x.clone()  |  +x
""")

REDUCTIONS = cases("""
x.sum()  |  x.sum(-1)  |  x.sum(0, keepdim=True)  |  x.sum(-1, dtype=torch.float32)  |  x.mean(-1)  |  (x > 0).sum(0)
x.amax(-1)  |  x.amin(0)  |  x.amax()  |  x.max()  |  x.min()  |  x.max(-1)  |  x.min(0).values
x.argmax(-1), x.argmin()  |  x.any(), x.any(-1), (x > 0).all(0), x.any(dim=[])  |  x.logsumexp(-1)  |  x.softmax(-1)
x.log_softmax(-1)  |  F.softmax(x, dim=0, dtype=torch.float32)  |  x.clamp(-1e3, 1e3).var(-1)
x.clamp(-1e9, 1e9).std(-1)  |  x.clamp(-1e9, 1e9).var(0, correction=0)  |  x.norm()  |  x.norm(dim=-1)  |  x.norm(1, -1)
x.norm(inf, -1)  |  x.detach().norm(0, 0)  |  torch.linalg.vector_norm(x.clamp(-1e9, 1e9), 3, -1)  |  F.normalize(x)
F.normalize(x, 1, 0)  |  F.layer_norm(x.clamp(-1e9, 1e9), (12,), y[0], y[3])
F.rms_norm(x.clamp(-1e9, 1e9), (12,), y[0])
""")

VIEWS = cases("""
x.T  |  x.t()  |  x.mT  |  x[1:-1, ::5]  |  x[:, None, -1]  |  x[..., 2]  |  x.view(-1, 3, 4).permute(1, 0, 2)
x.T.reshape(-1)  |  x.unflatten(-1, (2, 6)).transpose(0, 1).flatten(1)  |  x.unsqueeze(1).squeeze()  |  x.chunk(5, -1)
x.split([4, 8], 1)  |  x.unbind(0)  |  x.narrow(1, 2, 3)  |  x.select(0, -1)  |  x.flip(-1)  |  x.movedim(0, 1)
torch.cat([x, y], -1)  |  torch.stack([x, -y], -1).flatten(-2)  |  x[:, :1].expand_as(y)  |  x.sum(0).expand(3, 12)
x.repeat_interleave(2, -1)  |  x.T.contiguous()  |  x.view_as(y)  |  x.tensor_split(3, -1)  |  x[...]
""")

WRITES = cases("""
x[:, :5].mul_(2); x  |  x.view(4, 2, 6).relu_(); x  |  k = x; x += 1; k  |  k = x; k *= 2; x
v = x[:, 4:]; v += y[:, 4:]; x  |  F.relu(x[:, :4], inplace=True); x  |  x.view(-1).clamp_(-0.75, 0.75); x
v = x.T[2]; x.add_(y); v  |  x[:, 1::2] *= -1; x  |  gate, up = x[:, :6], x[:, 6:]; gate.add_(1); gate * up.detach()
x[1] = 0; x  |  x[:, :2] = y[0, :2]; x  |  x[y > 0] = 5; x  |  x[-1].zero_(); x[0].fill_(2); x[1].copy_(y[2]); x
x.masked_fill_(y < 0, -1)  |  x.unsqueeze_(0); x  |  k = x.clone(); x += 1; k, x  |  k = x.T.contiguous().mul_(2); k
k = x.contiguous(); k -= y; x  |  m = x > 0; m &= y > 0; m
s = torch.no_grad()(lambda: x.abs().amax().clamp_(min=1))(); x / s  |  s = x.detach().abs(); s += 1; x / s
""")

EDGES = cases("""
(x.double() + 1e9) - 1e9  |  (x.double() * 20).exp()  |  x[:0].isnan().any(), (x[:0] > 0).all(), x[:, :0].any(-1)
x.log().abs()  |  (x - 90).exp().log()  |  F.softplus(x - 90).sqrt()
x[:, y[0] > 0] = 7; x  |  x[y[:, 0] > 0] = 7; x  |  x / len(x) / x.shape.numel()  |  x + y if torch.is_tensor(y) else x
x * 2 if isinstance(x * 2, torch.Tensor) and not isinstance(y, (int, float, tuple)) else x
""")

ON_INTEGERS = cases("""
x + y  |  x - y  |  x * y  |  -x  |  abs(x)  |  x + 100  |  x * 3  |  x + 300  |  x // y  |  x % y  |  x / y  |  x // 7
x**2  |  torch.fmod(x, y)  |  x.div(y, rounding_mode="trunc")  |  x & y  |  x | 5  |  x ^ y  |  ~x  |  ~(x & True)
(x << 4) >> 4  |  x >> 1  |  x == -1  |  x > -1  |  x == 200  |  x < y  |  x < 0.5  |  x.sign()  |  x.relu()
x.clamp(1, 100)  |  x.clamp(min=y)  |  torch.maximum(x, y)  |  torch.where(x > 1, x, 7)  |  x.masked_fill(y > 1, 1)
x.sum(-1)  |  x.sum(0, dtype=torch.int8)  |  x.amax(-1)  |  x.min()  |  x.any(-1).bool()  |  x.all(0).bool()
x.to(torch.int8)  |  x.to(torch.uint8)  |  x.int()  |  x.long() * 5  |  x.float()  |  x.bool()  |  x * 0.5
(x * y * 100).long(), (x * y).sum(-1), (x * y).double()
x.long().square()  |  x.sqrt()  |  x.isfinite()  |  torch.logical_not(x)  |  x.clone().add_(y)
""")

ON_NUMPY = cases("""
x + y  |  x - 1  |  x * 2.5  |  x / y  |  x // 2  |  x % 3  |  x**3  |  -x  |  ~x  |  +x  |  abs(x)
x * np.float32(2)  |  x + np.float64(2)  |  x + 100  |  x == -1, x > -1, x < 200, x != y  |  (x > 0) + (y > 0)
np.where(x, x, 2)  |  np.clip(x, 1, 3)  |  x.clip(None, 2)  |  np.nan_to_num(x, posinf=5, neginf=-5)
np.round(x * 1.0, 1)  |  np.sign(x)  |  np.zeros_like(x), np.ones_like(x, dtype="i1"), np.full_like(x, 1)
x.astype(np.int8)  |  x.astype("u1"), x.astype(bool)
x.sum(), x.sum(0), x.mean(-1, keepdims=True), x.max(1), np.amin(x), x.argmax(1), x.argmin(0), x.any(0), np.all(x)
x.var(1), np.std(x, axis=0, ddof=1)  |  np.linalg.norm(x, axis=-1), np.linalg.norm(x, 1, 0)
np.square(x), np.isfinite(x)  |  x.T, x.reshape(2, -1), x.T.ravel(), x.flatten()
x.swapaxes(0, 1), np.expand_dims(x, 1).squeeze(), np.flip(x, 1), x[::-1, 3]  |  np.split(x, 3, -1)
np.concatenate([x, y > 0], 1), np.stack([x, y], -1), np.broadcast_to(x[0], (2, 12))  |  x[:, :5] *= y[:, :5]; x
k = x; x += y; k  |  v = x.reshape(-1); v[3:7] = 1; x  |  x[y > 0] = 1; x  |  np.add(x, y, out=x); x
s = x[0, 1]; x[0] = 0; s  |  k = x.astype(x.dtype); x[0] = 1; k
""")


class Composer:
    """Random functions. Jumps are applied only to values that both sides compute exactly."""

    EXACT = cases("""
    {0} + {1}  |  {0} - {1}  |  torch.maximum({0}, {1})  |  {0}.clamp(-1, 2)  |  {0}.clamp(min=0)  |  F.relu6({0})
    {0}.relu()  |  {0}.abs()  |  torch.where({0} > {1}, {0}, -{1})  |  {0} + ({0}.round() - {0}).detach()
    {0}.flip(0)  |  {0}.floor()  |  {0} - {1}.amax(-1, keepdim=True)  |  {0} * ~(({0} > 0) * ({1} > 0))
    torch.cat({0}.chunk(2, -1)[::-1], -1)  |  {0}.clone().masked_fill_({1} == 0, 2)
    {0} + {1}.mul(40).to(torch.int8).mul(3)  |  {0}.T.contiguous().view(4, 12)  |  {0} + {1}.min()
    F.hardtanh({0}) * {1}.sign()  |  {0} + {1}.argmax(0)  |  {0} + {1}.max(0).values
    """)
    SMOOTH = cases("""
    {0} * {1}.tanh()  |  F.elu({0})  |  F.gelu({0})  |  F.silu({0}) + {1}  |  {0}.softmax(-1)  |  {0}.log_softmax(0)
    F.normalize({0})  |  {0} / (1 + {1}.std(-1, keepdim=True))  |  F.softplus({0})  |  F.rms_norm({0}, (12,), eps=0.1)
    {0} * {1}.detach().sigmoid()  |  {0} + {1}.mean(0)  |  F.layer_norm({0}, (12,), eps=0.1)
    """)
    WRITTEN = cases("{0}[:, 2:7] += 1  |  {0}.view(-1)[::2].neg_()  |  {0}.T[3] = 0.5  |  {0} -= 2")

    def __init__(self, generator):
        self.generator = generator

    def function(self):
        choice, names, steps = self.generator.choice, ["x", "y"], []
        for forms in [self.EXACT] * self.generator.randint(1, 4) + [self.SMOOTH] * self.generator.randint(0, 3):
            name = f"v{len(steps)}"
            steps.append(f"{name} = {choice(forms).format(choice(names[-2:]), choice(names))}")
            if self.generator.random() < 0.25:
                steps.append(f"{name} = {name}.clone(); {choice(self.WRITTEN).format(name)}")
            names.append(name)
        return "; ".join([*steps, f"{names[-1]}, {choice(names)} * x"])

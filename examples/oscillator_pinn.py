"""A physics-informed network that solves a damped oscillator from its equation, with no data.

    tapegrad run examples/oscillator_pinn.py     (or `python`, for PyTorch)

The network is u(t). Its loss is how far it is from u'' + 2 d u' + w^2 u = 0 with u(0) = 1 and u'(0) = 0, so training
differentiates through a second derivative. Adam gets close, and L-BFGS finishes.
"""

import argparse
import math

import torch
from torch import nn

DAMPING, FREQUENCY, DURATION = 0.2, 2.0, 5.0


def exact(t):
    ringing = math.sqrt(FREQUENCY**2 - DAMPING**2)
    return torch.exp(-DAMPING * t) * (torch.cos(ringing * t) + DAMPING / ringing * torch.sin(ringing * t))


def derivative(u, t):
    return torch.autograd.grad(u, t, torch.ones_like(u), create_graph=True)[0]


def physics_loss(model, t):
    u = model(t)
    velocity = derivative(u, t)
    residual = derivative(velocity, t) + 2 * DAMPING * velocity + FREQUENCY**2 * u
    return residual.square().mean() + (u[0, 0] - 1) ** 2 + velocity[0, 0] ** 2


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=1000, help="of each optimizer")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()
    torch.manual_seed(args.seed)

    model = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1)).to(args.device)
    t = torch.linspace(0, DURATION, 100, device=args.device).unsqueeze(1).requires_grad_()

    def closure():
        model.zero_grad()
        loss = physics_loss(model, t)
        loss.backward()
        return loss

    print(f"at the start: loss {closure().item():.3e}")
    adam = torch.optim.Adam(model.parameters(), lr=0.005)
    for _ in range(args.steps):
        adam.step(closure)
    print(f"after Adam: loss {closure().item():.3e}")
    torch.optim.LBFGS(model.parameters(), max_iter=args.steps, history_size=20, line_search_fn="strong_wolfe").step(
        closure
    )
    print(f"after L-BFGS: loss {closure().item():.3e}")

    with torch.no_grad():
        between = torch.linspace(0, DURATION, 1000, device=args.device).unsqueeze(1)
        print(f"largest error against the exact solution: {(model(between) - exact(between)).abs().max():.2e}")


if __name__ == "__main__":
    main()

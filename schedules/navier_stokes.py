"""A pseudo-spectral solver for a Taylor-Green vortex, in plain NumPy. It sends only the FFTs' transposes."""

from pathlib import Path

import numpy as np

import meshdsl as md

N, VISCOSITY, SPACE = 32, 0.01, (1, 2, 3)
mesh = md.Topology.load(Path(__file__).parent.parent / "topologies/laptop.yaml").mesh(x=2, y=2)

wavenumbers = np.fft.fftfreq(N, 1 / N)
k = np.array(np.meshgrid(wavenumbers, wavenumbers, np.fft.rfftfreq(N, 1 / N), indexing="ij"))
k2 = (k**2).sum(0)
unaliased = (abs(k) < N / 3).all(0)


def cross(a, b):
    return np.stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)])


def acceleration(spectrum):
    """Products are taken in space, and derivatives in Fourier space, where the pressure is a projection."""
    velocity = np.fft.irfftn(spectrum, axes=SPACE)
    vorticity = np.fft.irfftn(1j * cross(k, spectrum), axes=SPACE)
    force = np.fft.rfftn(cross(velocity, vorticity), axes=SPACE) * unaliased
    pressure = (k * force).sum(0) / np.maximum(k2, 1)
    return force - k * pressure - VISCOSITY * k2 * spectrum


def navier_stokes(start, dt, steps):
    mesh.shard(start, None, "x", "y", None)
    spectrum = np.fft.rfftn(start, axes=SPACE)
    for _ in range(steps):
        midpoint = spectrum + dt / 2 * acceleration(spectrum)
        spectrum += dt * acceleration(midpoint)
    return np.fft.irfftn(spectrum, axes=SPACE)


x, y, z = np.mgrid[:N, :N, :N] * 2 * np.pi / N
vortex = np.array([np.sin(x) * np.cos(y) * np.cos(z), -np.cos(x) * np.sin(y) * np.cos(z), 0 * z])
inputs = [vortex, 0.01, 20]

plan = md.plan(md.trace(navier_stokes, *inputs), mesh)
reference = navier_stokes

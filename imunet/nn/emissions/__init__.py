"""Emission models: what each state of an HMM looks like."""

from imunet.nn.emissions.base import Emissions
from imunet.nn.emissions.categorical import CategoricalEmissions
from imunet.nn.emissions.gaussian import GaussianEmissions
from imunet.nn.emissions.mixture import GaussianMixtureEmissions

__all__ = ["CategoricalEmissions", "Emissions", "GaussianEmissions", "GaussianMixtureEmissions"]

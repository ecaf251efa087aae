"""The results of jobs, in a module for each topic. The command line's `--json` prints them field for field."""

from .adapters import Repaired, Spectrum
from .analysis import Difference, LayerSurvey, TensorStatistics
from .checkpoints import CheckReport, Inspection, SamplePaths, Written
from .machine import DeviceList, HubCache, Identity, Listing, Resident
from .scoring import Scores
from .selftest import SelftestReport
from .sweep import SweepReport
from .training import Measurement, Plan

Result = (
    Inspection
    | CheckReport
    | TensorStatistics
    | LayerSurvey
    | Difference
    | Written
    | Spectrum
    | Repaired
    | Plan
    | Measurement
    | Scores
    | Resident
    | DeviceList
    | Identity
    | Listing
    | HubCache
    | SamplePaths
    | SweepReport
    | SelftestReport
)

from .change_points import changepoints as changepoints
from .factor import factor_analysis as factor_analysis
from .gaussian_mixture import mixture as mixture
from .regress import all_subsets as all_subsets
from .regress import regression as regression
from .regress import regressions as regressions
from .spectrum import peaks as peaks
from .unknown_mixture import mixture_of_unknown_size as mixture_of_unknown_size

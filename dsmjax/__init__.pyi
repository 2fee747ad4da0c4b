from .model.catalogue import hermite as hermite
from .model.catalogue import leaky_relu as leaky_relu
from .model.catalogue import nonlinearity as nonlinearity
from .model.catalogue import quadratic_fold as quadratic_fold
from .model.data import Dataset as Dataset
from .model.data import Gaussian as Gaussian
from .model.data import HiddenManifold as HiddenManifold
from .numerics.status import Status as Status
from .simulation.simulate import simulate as simulate
from .study.files import load as load
from .study.files import save as save
from .study.plots import plot_curves as plot_curves
from .study.plots import plot_phase as plot_phase
from .study.sweep import rerun as rerun
from .study.sweep import sweep as sweep
from .theory.complexity import Case as Case
from .theory.complexity import sample_complexity as sample_complexity
from .theory.density import eigenvalue_density as eigenvalue_density
from .theory.exact_score import exact_score as exact_score
from .theory.learning_curve import learning_curve as learning_curve
from .theory.solve import solve as solve
from .theory.training_curve import training_curve as training_curve
from .theory.training_stop import best_stopping_time as best_stopping_time

__version__: str
from .theory.design import best_design as best_design
from .theory.ridge import best_ridge as best_ridge
from .theory.time_integral import kl_bound as kl_bound

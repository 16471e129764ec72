from . import learners as learners
from . import metrics as metrics
from . import streams as streams
from .contract import Learner as Learner
from .contract import Lesson as Lesson
from .contract import Spec as Spec
from .errors import InputError as InputError
from .errors import LearnerError as LearnerError
from .errors import UnfadingError as UnfadingError
from .evaluation.checks import check_learner as check_learner
from .evaluation.evaluate import evaluate as evaluate
from .evaluation.prediction_files.scoring import score_predictions as score_predictions
from .models.predicting import predict as predict
from .models.updating import learn as learn
from .report.page import write_report as write_report
from .result import Result as Result
from .result import Results as Results
from .store.checkpoint import Checkpoint as Checkpoint
from .store.results import load_results as load_results
from .store.results import save_results as save_results
from .streams.stream import Stream as Stream
from .study.run import run as run
from .study.run import run_study as run_study

__version__: str

"""The regime map: a donor where one is close and compatible, the model elsewhere."""

from libsigio.errors import InputError
from libsigio.frames import Frame
from libsigio.sigma import Setup, Sigma
from libsigio.state import mismatch, state_of

from .donors import NoDonorError
from .holdout import Holdout
from .learn.model import Model
from .learn.prediction import Predictor
from .retrieval import Retriever


class Fallback:
    """Call it with a frame to get a sigma record, which has `donors` or else `coverage`."""

    def __init__(
        self, retrieve: Retriever, model: Model, like: Setup | None, holdout: Holdout | None
    ) -> None:
        if holdout and model.holdout != holdout:
            cause = "the model was not trained with this manifest, so it may have seen the window"
            raise InputError("--fallback", cause, "Train it with the same --holdout")
        self.retrieve, self.predict = retrieve, Predictor(model, like)

    def __call__(self, frame: Frame) -> Sigma:
        try:
            start = self.retrieve(frame)
        except NoDonorError:
            return next(self.predict([frame]))
        nearest = min(donor.distance for donor in start.donors or [])
        if start.complete and nearest <= self.predict.model.calibration.switch_distance:
            return start
        try:
            guess = next(self.predict([frame]))
        except InputError:
            return start  # the model knows other elements
        if start.complete and (rule := mismatch(state_of(guess), state_of(start), trust_unknown=True)):
            raise InputError(
                frame.where, f"the model does not fit the donors: {rule}", "Use one of their state"
            )
        return start if start.complete and not guess.complete else guess

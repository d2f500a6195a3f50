"""A start from a donor where one is close and compatible, and from the model elsewhere."""

from contextlib import suppress

from libsigio.errors import InputError
from libsigio.formats.sigma import Setup, Sigma
from libsigio.frames import Frame

from ..holdout import Holdout
from ..learn.model import Model
from ..learn.prediction import Predictor
from ..learn.scope import conflict
from ..learn.spins import MagneticOrder
from ..retrieval import Retriever
from .donors import NoDonorError


class Fallback:
    """Call it with a frame to get a sigma record, which has `donors` or else `coverage`."""

    def __init__(
        self,
        retrieve: Retriever,
        model: Model,
        like: Setup | None,
        holdout: Holdout | None,
        order: MagneticOrder,
    ) -> None:
        if holdout and model.holdout != holdout:
            cause = "the model was not trained with this manifest, so it may have seen the window"
            raise InputError("--fallback", cause, "Train it with the same --holdout")
        self.retrieve = retrieve
        self.predict = Predictor(model, like, order=order)
        self.like = like

    def __call__(self, frame: Frame) -> Sigma:
        model = self.predict.model
        elements = list(frame.structure.composition)
        if elements not in model.fitted.scope.systems:
            return self.retrieve(frame)
        if not self.like:
            self._check_states(frame, elements)
        start = None
        with suppress(NoDonorError):
            start = self.retrieve(frame)
        if start and start.complete:
            nearest = min(donor.distance for donor in start.donors or [])
            if nearest <= model.calibration.switch_distance:
                return start
        guess = next(self.predict([frame]))
        if guess.complete:
            return guess
        if start and start.complete:
            return start
        cause = f"no donor serves it, and {guess.missing_reason}"
        raise InputError(frame.where, cause, "Train on whole self-energies, or run it cold")

    def _check_states(self, frame: Frame, elements: list[str]) -> None:
        keys = self.retrieve.searcher.keys
        ours = self.predict.scope.state
        states = [key.state for key in keys if key.complete and list(dict(key.composition)) == elements]
        if states and all(rules := [conflict(ours, state, trust_unknown=True) for state in states]):
            raise InputError(
                frame.where, f"the model does not fit the donors: {rules[0]}", "Choose with --like"
            )

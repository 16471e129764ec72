"""Prototypes that find their own hierarchy."""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from unfading.contract import Array, Learner, Lesson, Spec, check_vectors
from unfading.data.hierarchy import NO_PARENT, lines_of
from unfading.data.inputs import Inputs, in_chunks
from unfading.data.limits import check_memory
from unfading.learners.closed_form.label_sets import sets_of
from unfading.learners.closed_form.lineage.kinship import Kinship
from unfading.learners.closed_form.lineage.prototypes import FEWEST_ROWS, Nearness, Prototypes
from unfading.learners.hcv import with_ancestors
from unfading.learners.margins import margins
from unfading.metrics.moments import centre_and_scale
from unfading.settings import base
from unfading.state.hashing import generator

# A descendant of the best fit is the parent if it fits nearly as well, in shares of the usual gap.
NEARLY_AS_WELL = 0.05


class Lineage(Learner):
    """Finds the classes' hierarchy, and predicts a class with its ancestors. Stores no rows.

    Each distinct set of labels is summed up as one prototype for `prototype_rows` rows.
    A new class becomes the child of an old one whose prototypes already describe its rows, and
    those prototypes retire. The others go on standing for the children not taught yet.
    """

    class Settings(base.Settings):
        prototype_rows: Annotated[int, Field(ge=FEWEST_ROWS)] = 80

    name = "lineage"
    targets = ("labels",)

    def check(self, spec: Spec) -> None:
        super().check(spec)
        check_vectors(self, spec)
        check_memory(60 * spec.input_shape[0] ** 2, f"lineage on {spec.input_shape[0]:,} inputs")

    def start(self, spec: Spec, seed: int) -> None:
        super().start(spec, seed)
        self.prototypes = Prototypes(spec.input_shape[0])
        self.label_sets = np.zeros((0, 0), dtype=bool)
        self.parents = np.zeros(0, dtype=np.int64)
        self.scale = np.ones(spec.input_shape[0])
        self.tasks = self.steps = self.stored_rows = 0

    def learn(self, lesson: Lesson) -> None:
        x, old_owners = np.asarray(lesson.x), len(self.label_sets)
        if not self.tasks:
            self.scale = centre_and_scale(x)[1]
        owner_of_row, self.label_sets = sets_of(lesson.y, self.label_sets)
        rows = {int(owner): x[owner_of_row == owner] for owner in np.unique(owner_of_row)}
        for owner, own in rows.items():
            rng = generator(self.seed, "prototypes", self.tasks, owner)
            self.prototypes.add(own, owner, self.settings.prototype_rows, self.scale, rng)
        self.prototypes.whiten()
        self.parents = np.append(self.parents, np.array([NO_PARENT] * len(lesson.new_outputs), int))
        if old_owners and len(self.label_sets) > 1 and not self.spec.single_label:
            kinship = Kinship(self.prototypes)
            self._find_parents(kinship, rows, old_owners, lesson.new_outputs)
            self._retire(kinship, rows)
        self.tasks += 1

    def predict(self, x: Inputs) -> Array:
        if not self.tasks:
            return np.zeros((len(x), 0), dtype=bool)
        nearness, sets = self._active()
        return np.asarray(sets[in_chunks(lambda chunk: nearness(chunk).argmax(axis=1), x)])

    def predict_scores(self, x: Inputs) -> Array:
        nearness, sets = self._active()
        return in_chunks(lambda chunk: margins(nearness(chunk), sets), x)

    def _active(self) -> tuple[Callable[[Array], Array], Array]:
        """How near rows are to each prototype that has not retired, and its labels."""
        kept = self.prototypes
        nearness = Nearness(kept.whitened(kept.means[kept.is_active]))
        sets = with_ancestors(self.label_sets, self.parents)[kept.owners[kept.is_active]]
        return lambda x: nearness(kept.whitened(x)), sets

    def diagnostics(self) -> dict[str, Any]:
        found = {} if self.spec.single_label else {"parents": self.parents}
        return found | {"prototypes": len(self.prototypes.means)}

    def provenance(self) -> dict[str, str]:
        return {"device": "cpu", "trainer": "exact"}

    def _lone_classes(self) -> dict[int, int]:
        """The class of each set that has just one label."""
        lone = np.flatnonzero(self.label_sets.sum(axis=1) == 1)
        return {int(owner): int(self.label_sets[owner].argmax()) for owner in lone}

    def _find_parents(
        self, kinship: Kinship, rows: dict[int, Array], old_owners: int, new_classes: range
    ) -> None:
        class_of = self._lone_classes()
        candidates = [owner for owner in class_of if owner < old_owners]
        lines = lines_of(self.parents)
        for owner in (owner for owner in rows if class_of.get(owner) in new_classes):
            fits = kinship.containers(owner, rows[owner], candidates)
            if not fits:
                continue
            best = min(fits, key=lambda each: fits[each])
            good = (each for each in fits if fits[each] <= fits[best] + NEARLY_AS_WELL)
            below = (each for each in good if lines[class_of[each], class_of[best]])
            parent = max(below, key=lambda each: lines[class_of[each]].sum())
            self.parents[class_of[owner]] = class_of[parent]

    def _retire(self, kinship: Kinship, rows: dict[int, Array]) -> None:
        """An ancestor that is taught again brings new prototypes, which may retire too."""
        class_of, lines = self._lone_classes(), lines_of(self.parents)
        for child in (owner for owner in class_of if self.parents[class_of[owner]] != NO_PARENT):
            for ancestor in (
                owner for owner in class_of if lines[class_of[child], class_of[owner]]
            ):
                if ancestor != child and (child in rows or ancestor in rows):
                    self.prototypes.is_active[kinship.taken_over(child, ancestor)] = False

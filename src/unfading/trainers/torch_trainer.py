"""The trainer for any module on any device. It draws a round's picks, and takes a Step on each."""

from collections.abc import Callable, Collection, Iterator

import numpy as np
import torch

from unfading.contract import Array
from unfading.networks.feeds import Pick
from unfading.networks.model import Model
from unfading.runtime.isolation import seed_globals
from unfading.state.hashing import generator
from unfading.trainers.own_modules import OwnModules
from unfading.trainers.plan import Plan, Session
from unfading.trainers.reservoir import Drawn
from unfading.trainers.step import Picks, Step
from unfading.trainers.timetable import Round

REPLAY_DRAWS = "aside"  # the name seeds the draws, so it must never change


class TorchTrainer:
    name = "torch"

    def __init__(
        self, model: Model, plan: Plan, session: Session, seed: int, own: OwnModules
    ) -> None:
        self.model, self.plan, self.session, self.seed, self.own = model, plan, session, seed, own
        self.step = Step(model, plan, session, own)

    def run(
        self, this: Round, stops: Collection[int], on_test_step: Callable[[int], None]
    ) -> Array:
        seed_globals(self.seed, "dropout", self.session.task, self.session.round)
        if self.own.strays:
            self.own.strays.begin_round(self.step.trained.values())
        self._set_training(True)
        losses = torch.zeros(len(this.sizes), device=self.model.device)
        steps = zip(self._picks(this), this.rates.tolist(), losses, strict=True)
        for done, (picks, rate, loss) in enumerate(steps, start=1):
            loss.copy_(self.step(picks, rate).reshape(()))
            if done in stops:
                self._set_training(False)
                on_test_step(done)
                self._set_training(True)
        self.own.eval()
        self.step.optimizer.zero_grad()
        if self.own.strays:
            self.own.strays.end_round()
        return losses.cpu().numpy()

    def _set_training(self, mode: bool) -> None:
        self.model.train(mode)
        self.own.train(mode)

    def _rng(self, purpose: str) -> np.random.Generator:
        return generator(self.seed, purpose, self.session.task, self.session.round)

    def _picks(self, this: Round) -> Iterator[Picks]:
        self.model.check_batch(min(this.sizes))
        batches = self.step.source.feed.picks(this.rows, this.sizes, self._rng("augmentation"))
        if this.drawn:
            return self._with_drawn(batches, this.sizes, this.drawn)
        if self.plan.replay_batch:
            return map(Picks, batches, self._sampled(len(self.plan.replay_batch), len(this.sizes)))
        return map(Picks, batches)

    def _sampled(self, stored: int, steps: int) -> Iterator[Pick]:
        """For each step, a batch of the plan's `replay_batch`."""
        size, rng = min(self.model.recipe.batch_size, stored), self._rng(REPLAY_DRAWS)
        self.model.check_batch(size)
        draws = [rng.choice(stored, size, replace=False) for _ in range(steps)]
        return self.step.buffer.feed.picks(np.concatenate(draws), [size] * steps, rng)

    def _with_drawn(
        self, batches: Iterator[Pick], sizes: list[int], drawn: Drawn
    ) -> Iterator[Picks]:
        device, counts = self.model.device, [len(rows) for rows in drawn.rows]
        filled = [count for count in counts if count]
        if filled:
            self.model.check_batch(min(filled))
        rows, rng = np.concatenate(drawn.rows), self._rng(REPLAY_DRAWS)
        replay_batches = self.step.buffer.feed.picks(rows, filled, rng)
        slots = torch.tensor(np.concatenate(drawn.slots), device=device).split(counts)
        taken = torch.tensor(drawn.taken, device=device).split(sizes)
        for batch, read, written in zip(batches, slots, taken, strict=True):
            yield Picks(batch, next(replay_batches) if len(read) else None, read, written)

"""Compares the profiles of two arms, from the phases down to single functions and kernels."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from tunegate.model.profiles import Comparison, Kind, Part, Stack
from tunegate.profiles.events import UNKNOWN_PHASE
from tunegate.profiles.successors import Lone, successors
from tunegate.profiles.timeline import Place, Profile
from tunegate.stats import shares
from tunegate.stats.shares import Times

# A smaller change is not named. It is a share of the whole time, or for a kernel of the device's time.
_LEAST_SHARE = 0.003
# With less than this share of its time in the other arm, a function has gone from one.
_GONE = 0.1
_MAX_UNPROVEN, _MAX_LONE = 5, 100
_LEAST_STACK = 0.0005


class _Key(NamedTuple):
    name: str
    phase: str = ""
    kind: Kind | None = None


def compare(control: Sequence[Profile], tuned: Sequence[Profile], *, paired: bool) -> Comparison:
    """With `paired`, the launches at one index share a block."""
    return _Table(control, tuned, paired).comparison()


def for_equal_work(profiles: Sequence[Profile]) -> tuple[list[Profile], list[str]]:
    """Other people's traces may cover any amount of work. Gives them scaled to the same tokens, and what to know."""
    if not all(profile.tokens for profile in profiles):
        return list(profiles), ["Not every trace marks its steps, so they must cover the same work."]
    notes, common = [], {}
    for phase in dict.fromkeys(phase for profile in profiles for phase in profile.tokens):
        counts = [profile.tokens[phase] for profile in profiles if phase in profile.tokens]
        common[phase] = fmean(counts)
        if len(counts) < len(profiles):
            notes.append(f"Only some traces have steps of the phase {phase}, so they cover unlike work.")
        elif len(set(counts)) > 1:
            unit = "steps" if phase == UNKNOWN_PHASE else f"tokens in {phase}"
            notes.append(f"Each trace is scaled to {common[phase]:.6g} {unit}. Smaller batches then show as a loss.")
    scaled = []
    for profile in profiles:
        factors = {phase: common[phase] / tokens for phase, tokens in profile.tokens.items()}
        ms = {place: time * factors.get(place.phase, 1) for place, time in profile.ms.items()}
        scaled.append(Profile(ms, profile.tokens, profile.traces))
    return scaled, notes


class _Table:
    """Times by place, each with the control's launches first."""

    def __init__(self, control: Sequence[Profile], tuned: Sequence[Profile], paired: bool) -> None:
        self._profiles, self._controls, self._paired = [*control, *tuned], len(control), paired
        places = dict.fromkeys(place for profile in self._profiles for place in profile.ms)
        self._times = {place: np.array([profile.ms.get(place, 0) for profile in self._profiles]) for place in places}
        self._total: Times = np.sum(list(self._times.values()), axis=0)
        self._whole = float(self._total[: self._controls].mean())
        on_device = self._sums(lambda place: _Key(place.kind)).get(_Key("device"), self._total)
        self._on_device = float(on_device.mean())
        self._moved = self._moved_out_of_mixed()

    def comparison(self) -> Comparison:
        heirs = self._heirs()

        def key_of(place: Place) -> _Key:
            own = self._own_key(place)
            return own._replace(name=heirs.get(own, own.name))

        items = self._sums(key_of)
        shown = self._shown(items)
        parts = {key: self._part(key, times) for key, times in items.items()}
        own_times = self._sums(self._own_key)
        for old, name in heirs.items():
            before, after = self._means(own_times[old])
            if before > after:
                parts[old._replace(name=name)].replaces.append(old.name)
        others = sorted((part for key, part in parts.items() if key not in shown), key=lambda part: -abs(part.share))
        others = [part for part in others if part.replaces or abs(part.share) * self._whole >= self._least(part.kind)]
        callers = self._sums(lambda place: _Key(place.path[0] if len(place.path) > 1 else "", place.phase, place.kind))
        callers = {key: times for key, times in callers.items() if key.name}
        return Comparison(
            launches=(self._controls, len(self._profiles) - self._controls),
            total=self._part(_Key("total"), self._total),
            phases=self._parts(self._sums(lambda place: _Key(place.phase))),
            kinds=self._parts(self._sums(lambda place: _Key(place.kind, place.phase))),
            callers=_losses_first([self._part(key, callers[key]) for key in self._shown(callers)]),
            hotspots=_losses_first([parts[key] for key in shown]),
            rest=self._part(_Key("the rest"), self._total - sum(items[key] for key in shown)),
            unproven=[part for place, part in enumerate(others) if place < _MAX_UNPROVEN or part.replaces],
            traces=[facts for profile in self._profiles for facts in profile.traces],
            stacks=self._stacks([place for place in self._times if key_of(place) in shown]),
        )

    def _sums(self, key_of: Callable[[Place], _Key]) -> dict[_Key, Times]:
        sums: defaultdict[_Key, Times] = defaultdict(lambda: np.zeros(len(self._profiles)))
        for place, times in self._times.items():
            sums[key_of(place)] += times
        return dict(sums)

    def _arms(self, times: Times) -> tuple[Times, Times]:
        return times[: self._controls], times[self._controls :]

    def _means(self, times: Times) -> tuple[float, float]:
        control, tuned = self._arms(times)
        return float(control.mean()), float(tuned.mean())

    def _least(self, kind: Kind | None) -> float:
        return _LEAST_SHARE * (self._on_device if kind == "device" else self._whole)

    def _shown(self, items: dict[_Key, Times]) -> dict[_Key, None]:
        tested = [(*self._arms(times), self._least(key.kind)) for key, times in items.items()]
        return {
            key: None
            for key, differs in zip(items, shares.shown_to_differ(tested, self._paired), strict=True)
            if differs
        }

    def _part(self, key: _Key, times: Times) -> Part:
        control, tuned = self._means(times)
        part = Part(**key._asdict(), control_ms=control, tuned_ms=tuned, share=(tuned - control) / self._whole)
        if bounds := shares.interval(*self._arms(times), self._paired):
            return replace(part, low=bounds[0] / self._whole, high=bounds[1] / self._whole)
        return part

    def _parts(self, sums: dict[_Key, Times]) -> list[Part]:
        # Backwards, the alphabet has prefill before decode.
        keys = sorted(sorted(sums), key=lambda key: key.phase or key.name, reverse=True)
        return [self._part(key, sums[key]) for key in keys]

    def _moved_out_of_mixed(self) -> dict[_Key, _Key]:
        """One arm may do in mixed steps what the other does apart. Such a function has moved, and has not changed."""
        changes = {key: np.diff(self._means(times))[0] for key, times in self._sums(_key_by_phase).items()}
        moved = {}
        for key in changes:
            if key.phase == "mixed":
                apart = [key._replace(phase=phase) for phase in ("prefill", "decode")]
                product, opposite = min((changes[key] * changes.get(other, 0), other) for other in apart)
                if product < -(changes[key] ** 2) / 2:  # it makes up for half, at least
                    moved[key] = opposite
        return moved

    def _own_key(self, place: Place) -> _Key:
        key = _key_by_phase(place)
        return self._moved.get(key, key)

    def _heirs(self) -> dict[_Key, str]:
        operators: defaultdict[_Key, set[str]] = defaultdict(set)
        for place in self._times:
            if place.kind == "device" and "graph" not in place.path[-2:-1]:
                operators[self._own_key(place)].update(place.path[-2:-1])
        lone: defaultdict[_Key, tuple[list[Lone], list[Lone]]] = defaultdict(lambda: ([], []))
        for key, times in sorted(self._sums(self._own_key).items(), key=lambda item: -item[1].sum()):
            before, after = self._means(times)
            if max(before, after) >= self._least(key.kind) and min(before, after) < _GONE * max(before, after):
                lone[key._replace(name="")][after > before].append(Lone(key.name, max(before, after), operators[key]))
        heirs = {}
        for group, (gone, new) in lone.items():
            for name, heir in successors(gone[:_MAX_LONE], new[:_MAX_LONE], are_kernels=group.kind == "device").items():
                heirs[group._replace(name=name)] = heir
        return heirs

    def _stacks(self, hotspots: Collection[Place]) -> list[Stack]:
        columns: defaultdict[tuple[Place, bool], Times] = defaultdict(lambda: np.zeros(len(self._profiles)))
        hotspots = set(hotspots)
        for place, times in self._times.items():
            if max(self._means(times)) < _LEAST_STACK * self._total.mean():
                columns[place._replace(path=("smaller ones",)), False] += times
            else:
                columns[place, place in hotspots] += times
        return [
            Stack([place.phase, place.kind, *place.path], *self._means(times), is_hotspot)
            for (place, is_hotspot), times in columns.items()
        ]


def _key_by_phase(place: Place) -> _Key:
    return _Key(place.path[-1], place.phase, place.kind)


def _losses_first(parts: list[Part]) -> list[Part]:
    return sorted(parts, key=lambda part: -part.share)

"""Draws a random store: an idiom with up to two mutations."""

from dataclasses import replace
from random import Random

from idioms import ANY_LINE, IDIOMS, ITS_LINE
from steps import (
    Copy,
    Exit,
    If,
    Operation,
    Rename,
    Step,
    Steps,
    Store,
    Truncate,
    Unlink,
    Write,
)


def files_of(steps: Steps) -> set[str]:
    files: set[str] = set()
    for step in steps:
        if isinstance(step, If):
            files |= files_of(step.then + step.otherwise)
        elif isinstance(step, Truncate | Write | Copy | Rename | Unlink):
            files.add(step.file)
    return files


def stray_step(rng: Random, files: list[str]) -> Step:
    file, other = rng.sample(files, 2)
    plain: Steps = (
        Truncate(file),
        Unlink(file),
        Write(file, "a"),
        Copy(other, file),
        Rename(other, file),
        Exit(0),
        Exit(1),
    )
    step = rng.choice(plain)
    # A step that waits for a leftover file is a bug that needs a sequence.
    if rng.random() < 0.7:
        return If(other, rng.choice((None, None, "a")), (step,))
    return step


def altered(rng: Random, step: Step) -> Step:
    match step:
        case Write() | Copy():
            return replace(step, append=not step.append)
        case Rename(source, file):
            return If(source, None, (Copy(source, file), Unlink(source)))
        case Unlink(file):
            return Truncate(file)
        case If(file, holds, then, otherwise):
            looser = If(file, None, then, otherwise)
            return rng.choice((looser, If(file, holds, otherwise, then)))
        case _:
            return Exit(1)


def mutated_steps(rng: Random, steps: Steps, files: list[str]) -> Steps:
    if not steps:
        return (stray_step(rng, files),)
    at = rng.randrange(len(steps))
    before, step, after = steps[:at], steps[at], steps[at + 1 :]
    if isinstance(step, If) and rng.random() < 0.5:
        if step.then:
            step = replace(step, then=mutated_steps(rng, step.then, files))
        else:
            step = replace(step, otherwise=mutated_steps(rng, step.otherwise, files))
        return (*before, step, *after)
    choices: tuple[Steps, ...] = (
        (*before, *after),
        (*before, *after[:1], step, *after[1:]),
        (*before, altered(rng, step), *after),
        (*before, stray_step(rng, files), step, *after),
        (*steps, stray_step(rng, files)),
    )
    return rng.choice(choices)


def mutated_keys(rng: Random, op: Operation) -> Operation:
    if rng.random() < 0.3:
        return replace(op, unchanged=not op.unchanged, removes=None)
    patterns = (None, ANY_LINE, ITS_LINE if op.values else "^a$")
    return replace(op, unchanged=False, removes=rng.choice(patterns))


def mutated(rng: Random, store: Store) -> Store:
    operations = list(store.operations)
    used = files_of(tuple(step for op in operations for step in op.steps))
    files = sorted(used | {"data", "new"})
    at = rng.randrange(len(operations))
    op = operations[at]
    kind = rng.random()
    if kind < 0.1:
        return replace(store, read=mutated_steps(rng, store.read, files))
    if kind < 0.2:
        operations[at] = mutated_keys(rng, op)
    else:
        operations[at] = replace(op, steps=mutated_steps(rng, op.steps, files))
    return replace(store, operations=tuple(operations))


def draw(rng: Random) -> Store:
    store = rng.choice(IDIOMS)(rng)
    for _ in range(rng.choice((0, 1, 1, 1, 2, 2))):
        store = mutated(rng, store)
    return store

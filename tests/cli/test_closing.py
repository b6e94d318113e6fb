"""The last lines of `eagerdbg run`."""

import contextlib

import tensorflow as tf

import eagerdbg
from eagerdbg.cli import closing


def said(capsys, program, **options):
    with contextlib.suppress(KeyError), eagerdbg.record(**options) as run:
        program()
    capsys.readouterr()
    closing.say(str(run.path), "my run", 3, ["train.py", "--size", "2"])
    return capsys.readouterr().err.splitlines()


def test_a_healthy_run_ends_with_the_way_to_list_its_tensors(capsys):
    lines = said(capsys, lambda: tf.exp(1.0))
    assert lines == ["eagerdbg: recorded 3 ops in my run", "eagerdbg: next: eagerdbg lt 'my run'"]


def test_a_finding_is_shown(capsys):
    lines = said(capsys, lambda: tf.sqrt(-1.0))
    assert (lines[1], lines[-1]) == ("found: Sqrt_0 made NaN in step 0", "eagerdbg: next: eagerdbg why 'my run'")


def test_a_note_on_gradients_is_printed(capsys):
    def program():
        weight = tf.Variable(1.0, name="weight")
        with tf.GradientTape() as tape:
            loss = weight * 1e-9
        tape.gradient(loss, weight)

    note, _, last = said(capsys, program)
    assert note.startswith("eagerdbg: note: gradients of weight vanish: at most 1e-09 (")
    assert last == "eagerdbg: next: eagerdbg info 'my run'"


def test_dropped_elements_are_counted(capsys, debugging):
    numbers = tf.data.Dataset.from_tensor_slices(["x", "1"]).map(tf.strings.to_number).ignore_errors()
    lines = said(capsys, lambda: [tf.exp(number) for number in numbers])
    assert lines[0] == "eagerdbg: note: ignore_errors dropped 1 element"


def test_an_exception_of_the_programs_own_leads_to_the_debugger(capsys):
    assert said(capsys, lambda: {}["size"])[-1] == "eagerdbg: next: eagerdbg run --pdb train.py --size 2"


def test_a_partial_recording_says_what_it_cannot_tell(capsys):
    assert said(capsys, lambda: tf.exp(1.0), op_type="Exp")[0] == (
        "eagerdbg: unknown: nothing recorded went wrong, but not all was observed; "
        "not observed: ops were chosen by --op-type Exp; record without --op-type"
    )

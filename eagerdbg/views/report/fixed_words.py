"""What a page without values says of each kind of problem, gap and note. None of it comes from a run."""

from eagerdbg.analysis.checks.kinds import ProblemKind
from eagerdbg.analysis.notes import NoteKind
from eagerdbg.analysis.overview import GapKind

#: What it means, and what to do.
PROBLEMS: dict[str, tuple[str, str]] = {
    ProblemKind.INDEX_OUT_OF_RANGE: (
        "a label or an id is out of range, and the kernel raised no error",
        "correct it, or make the table or the number of classes larger",
    ),
    ProblemKind.SETTING_CHANGED: (
        "a setting jumped, and the loss has risen since",
        "check the schedule or the code that sets it",
    ),
    ProblemKind.INPUT_BOUND: (
        "the steps mostly wait for the pipeline",
        "make that stage faster or parallel, or cache it",
    ),
    ProblemKind.MEMORY_GROWTH: ("the process grows with every step", "look for what is kept from each step"),
    ProblemKind.LARGE_BUFFER: ("a stage's buffer holds a large share of the memory", "make it smaller"),
    ProblemKind.CONSTANT_OUTPUT: (
        "a softmax or a normalization over one value always gives the same result",
        "give it more than one unit or row; for two classes, use a sigmoid",
    ),
    ProblemKind.TARGET_RANGE: (
        "the targets lie outside what the last activation can give or the loss accepts",
        "rescale the targets, or change the activation or the loss",
    ),
    ProblemKind.LOGITS_MISMATCH: (
        "the model's output is not what the loss expects: logits or probabilities",
        "make the last activation and from_logits agree",
    ),
    ProblemKind.LOSS_BROADCAST: (
        "the loss broadcasts two shapes against each other",
        "give the output and the target one shape",
    ),
    ProblemKind.ROWS_MIXED: (
        "the model's output for one row depends on the other rows",
        "keep the batch as the first axis, and normalize over the features",
    ),
    ProblemKind.TARGET_LEAK: (
        "the target can be read off the model's input",
        "take it out of the input, or make the model causal",
    ),
    ProblemKind.NO_GRADIENT: (
        "some variables get no gradient",
        "compute the loss from them with ops that have gradients, inside the tape",
    ),
    ProblemKind.WEIGHTS_UNCHANGED: (
        "some weights that the loss depends on never change",
        "build them once, take their gradients, and apply those at a rate above 0",
    ),
    ProblemKind.UNBOUNDED_LOSS: ("a term of the loss has no lower bound", "check the sign of that term"),
    ProblemKind.WRONG_MODE: (
        "a dropout or a batch norm is in the wrong mode",
        "pass training=True in training, and training=False elsewhere",
    ),
    ProblemKind.INPUT_SHIFT: (
        "a model gets inputs of another scale than it was trained on",
        "prepare these inputs as those of training, or put the scaling into the model",
    ),
    ProblemKind.UPDATES_SKIPPED: (
        "loss scaling skips most updates, as the gradients are not finite",
        "lower the initial scale, compute this in float32, or keep a divisor away from 0",
    ),
    ProblemKind.OVERFLOW: (
        "a float16 value overflows, and a division turns that into 0",
        "cast to float32 before this line",
    ),
    ProblemKind.RETRACING: (
        "a tf.function is traced again and again",
        "make it once, and pass it tensors that fit one input_signature",
    ),
    ProblemKind.FROZEN_VALUE: (
        "a traced function keeps a random draw, or a Python value that has changed since",
        "draw with tf.random; keep a value in a tf.Variable, or pass it as a tensor",
    ),
    ProblemKind.DIVERGING: ("the loss or the weights keep growing", "lower the learning rate, or clip the gradients"),
    ProblemKind.LOSS_SPIKE: ("one loss is far above those of the steps before it", "look at the batch of that step"),
    ProblemKind.NOT_LEARNING: (
        "the model does no better than one answer for all rows",
        "check the learning rate, and that the labels belong to the inputs",
    ),
    ProblemKind.INPUT_SCALE: ("the inputs or the targets are far too large or too small", "scale them to about 1"),
    ProblemKind.VANISHING: (
        "the gradients of some layers vanish",
        "use ReLU-like activations with a matching initializer, normalization, or residual connections",
    ),
    ProblemKind.EXPLODING: (
        "the gradients of some layers explode",
        "start from smaller weights, add normalization, or clip the gradients",
    ),
    ProblemKind.SATURATED: (
        "most outputs of a sigmoid or a tanh are at an end of its range",
        "scale its inputs, or start from smaller weights",
    ),
    ProblemKind.DEAD_UNITS: (
        "nearly all outputs of a ReLU are zero",
        "check the layer's initializers and the learning rate, or use a leaky ReLU",
    ),
    ProblemKind.SPLIT_LEAK: ("training and validation share elements", "split the data once, before it is shuffled"),
    ProblemKind.ZIP_OUT_OF_STEP: ("zipped datasets fall out of step", "zip them first, and then shuffle or filter"),
    ProblemKind.AUGMENTED_APART: ("an image and its mask are moved apart", "move both by one random draw"),
    ProblemKind.ORDER_CHANGES: (
        "a shuffled dataset is read once for predictions and once for labels",
        "take both in one pass, or do not shuffle it",
    ),
    ProblemKind.FROZEN_SHUFFLE: (
        "every epoch has the same order in spite of a shuffle",
        "shuffle after any cache, and let it reshuffle in each iteration",
    ),
    ProblemKind.ENDLESS_CACHE: ("the input of a cache never ends", "cache before repeating"),
    ProblemKind.RAN_OUT_OF_DATA: ("the dataset ended before all steps had run", "repeat it, or ask for fewer steps"),
    ProblemKind.STARVED: ("a filter passes no element of a repeated input", "check the filter's condition"),
    ProblemKind.DECODER_WARNING: ("the decoder warns about an image", "encode the image again, or remove it"),
}

GAPS = {
    GapKind.STATISTICS: "the statistics of tensors, which this mode does not keep",
    GapKind.FILTER: "the ops that a filter left out",
    GapKind.STEPS: "the steps that were not chosen for recording",
    GapKind.FUNCTIONS: "the inside of compiled functions",
    GapKind.COMPILED: "the inside of functions that had to stay compiled",
    GapKind.PIPELINE: "the inside of datasets that were not in debug mode",
    GapKind.STOPPED: "part of the run, as the recording stopped",
    GapKind.DAMAGE: "records that were lost or damaged",
    GapKind.BACKEND: "the ops of a Keras backend other than TensorFlow",
    GapKind.TRIMMED: "the ops that were dropped to stay within the size limit",
    GapKind.GUARD: "the steps that went well, as the guard records only one that goes wrong",
    GapKind.ENDING: "the end of the run",
}

NOTES: dict[str, str] = {
    NoteKind.VANISHING: "the gradients of a layer vanish",
    NoteKind.EXPLODING: "the gradients of a layer explode",
    NoteKind.DEAD_RELU: "nearly all outputs of a ReLU are zero",
    NoteKind.NO_GRADIENT: "a variable got no gradient",
    NoteKind.COMPILED: "a function gives other results compiled than op by op",
    NoteKind.INDEX_OUT_OF_RANGE: "a label or an id is out of range, and the kernel raised no error",
    NoteKind.CANDIDATE: "the value may also have come from another op",
    NoteKind.UNDECIDED: "a tensor is not finite, and no recorded op used it",
    NoteKind.ENDING: "the run ended on an exception",
    NoteKind.NOT_OBSERVED: "an op that was not recorded may have raised it",
}

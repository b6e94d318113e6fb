import html
import re

from support import in_kernel, plain_text

import eagerdbg

CELL = """%%eagerdbg --mode full

rows = tf.data.Dataset.from_tensor_slices([[4.0, 1.0], [9.0, -1.0]])
total = sum(rows.map(lambda row: tf.sqrt(row)))  # <b>bold</b>
"the result"
"""
FIT = """import keras, numpy as np
def fit(on_fault):
    x = np.ones((8, 2), "float32")
    x[5, 0] = -4
    root = keras.layers.Lambda(lambda rows: tf.sqrt(rows))
    model = keras.Sequential([keras.Input((2,)), root, keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    guard = eagerdbg.keras.Guard(on_fault=on_fault, dump_dir="guarded")
    model.fit(x, np.ones(8), batch_size=2, shuffle=False, verbose=0, callbacks=[guard])
    return f"{int(model.optimizer.iterations)} updates"
"""


def shown(outputs):
    pages = [each["data"]["text/html"] for each in outputs if "text/html" in each.get("data", {})]
    assert not any("<b>" in page for page in pages)
    return [html.unescape(re.sub(r"<[^>]*>", "", page)) for page in pages]


def test_the_magic_and_the_displays_in_a_real_kernel():
    start = "%load_ext eagerdbg\nimport eagerdbg, tensorflow as tf\nfrom eagerdbg.op_callbacks import stream"
    displays = """
        trace = eagerdbg.load()
        op = eagerdbg.why(trace).origin
        with eagerdbg.record(mode="full") as other:
            tf.math.log(tf.range(64.0))
        report = eagerdbg.check_dataset(lambda: tf.data.Dataset.from_tensor_slices([0.0]).map(tf.math.log), quiet=True)
        display(trace, op, op.outputs[0], eagerdbg.load().ops[-1].outputs[0], eagerdbg.diff(trace, other.path), report)
        """
    failing = """%%eagerdbg
        tf.matmul(tf.ones([2, 3]), tf.ones([2, 3]))
        """
    state = "print(stream.listeners, eagerdbg.is_debug_mode_enabled(), total.shape)"
    elsewhere = [
        "def log(x): return tf.math.log(x)",
        "%%eagerdbg --dump-dir other\nlog(0.0);  # quiet",
        "%%eagerdbg\n1 +",
    ]
    guarded = [FIT, "fit('raise')", "print(fit('skip'))"]
    magics = [start, CELL, "%reload_ext eagerdbg", CELL, displays, failing, "%%eagerdbg --mode x\n1", state]
    cells = in_kernel([*magics, *elsewhere, *guarded], allow_errors=True)

    first, again = shown(cells[1]), shown(cells[3])
    assert "found: map/Sqrt_1 made NaN" in first[0] and "<cell 1>:4" in first[0] and "# <b>bold</b>" in first[0]
    assert again == [first[0].replace("<cell 1>", "<cell 2>")] and cells[1][-1]["data"]["text/plain"] == "'the result'"
    counts = [re.search(r"recorded \d+ ops", str(cell))[0] for cell in (cells[1], cells[3])]
    assert counts[0] == counts[1]

    trace, op, tensor, large, diff, check = shown(cells[4])
    assert "finished" in trace and "element" in op and "row 1 of from_tensor_slices" in op and "[ 3. nan]" in tensor
    assert "1 -inf" in large and "data:image/png" in str(cells[4][3]) and "only" in diff and "1 problem" in check

    assert "MatMul_0 raised InvalidArgumentError" in shown(cells[5])[0]
    assert cells[5][-1]["ename"] == "InvalidArgumentError"
    assert "tf.matmul(tf.ones" in plain_text("".join(cells[5][-1]["traceback"]))
    assert "invalid choice" in str(cells[6]) and cells[7][0]["text"] == "() False (2,)\n"
    assert "In[9]:1" in shown(cells[9])[0] and "eagerdbg.load('other') opens it" in cells[9][-1]["text"]
    assert [each["ename"] for each in cells[10]] == ["SyntaxError"]
    assert "execute_result" not in [output["output_type"] for output in cells[9]]

    assert cells[12][-1]["ename"] == "NonFiniteError" and "In[12]:5" in cells[12][-1]["evalue"]
    printed = "".join(output["text"] for output in cells[13])
    assert "skipped step 2" in printed and "at In[12]:5" in printed and "3 updates" in printed
    assert eagerdbg.why().origin.code.startswith("tf.matmul")

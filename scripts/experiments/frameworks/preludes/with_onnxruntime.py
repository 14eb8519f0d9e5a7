import numpy as np
import onnx.parser
import onnxruntime


def t(values, dtype="float32"):
    return np.array(values, dtype)


def node(text, *arrays):
    """Runs one node, written as in `Softmax<axis=0>(a)`. The arrays are a, b and c."""
    feed = dict(zip("abc", arrays, strict=False))
    kinds = {"float32": "float", "float64": "double"}
    forms = [f"{kinds.get(x.dtype.name, x.dtype)}{list(x.shape)} {n}" for n, x in feed.items()]
    header = '<ir_version: 10, opset_import: ["" : 21]>'
    model = onnx.parser.parse_model(f"{header} g ({', '.join(forms)}) => (y) {{ y = {text} }}")
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)[0]

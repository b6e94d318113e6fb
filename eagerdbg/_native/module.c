/* The native core as a Python module. core.pyi describes its functions. */

#include "ops.h"

bool use_wide, use_widest;
Names names;

static PyObject *stack_digest(PyObject *module, PyObject *arguments) {
    PyObject *ours, *innermost;
    if (!PyArg_ParseTuple(arguments, "UO!", &ours, &PyFrame_Type, &innermost)) {
        return NULL;
    }
    return digest_of_stack(ours, (PyFrameObject *)innermost);
}

static PyObject *can_measure(PyObject *module, PyObject *dtype) {
    long number = PyLong_AsLong(dtype);
    return PyErr_Occurred() ? NULL : PyBool_FromLong(item_size(number) > 0);
}

static PyObject *measure_buffer(PyObject *module, PyObject *arguments) {
    Py_buffer view;
    long dtype;
    if (!PyArg_ParseTuple(arguments, "y*l", &view, &dtype)) {
        return NULL;
    }
    size_t size = item_size(dtype);
    Block block;
    double order = 0;
    if (size > 0) {
        order = measure(dtype, view.buf, (size_t)view.len / size, &block);
    }
    PyBuffer_Release(&view);
    return size > 0 ? Py_BuildValue("y#d", (char *)&block, (Py_ssize_t)sizeof block, order) : Py_NewRef(Py_None);
}

static PyObject *choose_instructions(PyObject *module, PyObject *best) {
#if HAS_WIDE
    use_wide = best == Py_True && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("sse4.2");
    /* A CPU that has this has all of WIDEST, and is new enough not to slow down for it. */
    use_widest = use_wide && __builtin_cpu_supports("avx512vbmi2");
#endif
    return PyUnicode_FromString(use_widest ? "AVX-512" : use_wide ? "AVX2" : "baseline");
}

static PyMethodDef methods[] = {
    {"stack_digest", stack_digest, METH_VARARGS, NULL},
    {"can_measure", can_measure, METH_O, NULL},
    {"measure", measure_buffer, METH_VARARGS, NULL},
    {"bind_tensorflow", bind_tensorflow, METH_VARARGS, NULL},
    {"site_digest", (PyCFunction)(void (*)(void))site_digest, METH_FASTCALL, NULL},
    {"repeat", (PyCFunction)(void (*)(void))repeat, METH_FASTCALL, NULL},
    {"op_callback", (PyCFunction)(void (*)(void))op_callback, METH_FASTCALL | METH_KEYWORDS, NULL},
    {"link_gradients", (PyCFunction)(void (*)(void))link_gradients, METH_FASTCALL, NULL},
    {"differentiate", (PyCFunction)(void (*)(void))differentiate, METH_FASTCALL, NULL},
    {"run_fast", (PyCFunction)(void (*)(void))run_fast, METH_FASTCALL, NULL},
    {"walk", (PyCFunction)(void (*)(void))walk_nodes, METH_FASTCALL, NULL},
    {"choose_instructions", choose_instructions, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "core", .m_size = -1, .m_methods = methods};

PyMODINIT_FUNC PyInit_core(void) {
    prepare_crc32c();
    prepare_weights();
#define INTERN(name) (names.name = PyUnicode_InternFromString(#name)) != NULL &&
    PyObject *module = NAMES(INTERN) true ? PyModule_Create(&definition) : NULL;
    if (module != NULL && PyModule_AddType(module, &queue_type) != 0) {
        Py_CLEAR(module);
    }
    return module;
}

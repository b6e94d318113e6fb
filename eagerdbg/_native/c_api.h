/* The functions of TensorFlow's C API that the native core calls. `bind_tensorflow` is given their addresses. */

#ifndef EAGERDBG_C_API_H
#define EAGERDBG_C_API_H

#include "native.h"

/* In the order of _tf/ops/c_api.py. */
typedef struct {
    void *(*handle)(PyObject *tensor);
    int64_t (*id)(PyObject *tensor);
    PyObject *(*new_tensor)(void *handle, bool is_packed);
    int (*dtype)(void *handle);
    int (*rank)(void *handle, void *status);
    int64_t (*dimension)(void *handle, int axis, void *status);
    const char *(*device)(void *handle, void *status);
    const char *(*backing_device)(void *handle, void *status);
    void *(*values)(void *handle, void *status);
    void *(*share_handle)(void *handle, void *status);
    void (*delete_handle)(void *handle);
    void *(*new_op)(void *context, const char *type, void *status);
    void (*set_device)(void *op, const char *device, void *status);
    void (*add_input)(void *op, void *handle, void *status);
    void (*set_attr)(void *op, const char *name, const void *proto, size_t size, void *status);
    void (*execute)(void *op, void **outputs, int *count, void *status);
    void (*delete_op)(void *op);
    void *(*new_status)(void);
    int (*code)(void *status);
    void (*set_status)(void *status, int code, const char *message);
    void (*delete_status)(void *status);
} CApi;

extern CApi api;

#endif

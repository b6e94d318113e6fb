/* A ring of bytes on their way to the end of a file, and the thread that writes them there. */

#ifndef EAGERDBG_RING_H
#define EAGERDBG_RING_H

#include "native.h"

#include <pthread.h>

typedef struct {
    int file;
    /* The byte for an offset in the file is at `bytes[offset % capacity]`. */
    char *bytes;
    size_t capacity;

    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t has_work, has_room;
    /* The lock is for the rest. The file has all before `written`, and the ring all from there to `end`. */
    uint64_t written, end;
    /* The errno of the write that ended the thread, or 0. */
    int failure;
    bool is_awaited, is_stopping;
} Ring;

/* These take one caller at a time, who holds the GIL. The first needs `file`, `bytes` and `capacity` to be set. */
bool start_ring(Ring *ring);
/* For an empty ring, after somebody else has written to the file. */
void move_ring(Ring *ring, uint64_t file_size);
/* Gives errno, or 0. To wait for the whole capacity is to wait until all is written. */
int wait_for_room(Ring *ring, size_t size);
/* Takes bytes that have been put after `end`. */
void hand_over(Ring *ring, size_t size);
void stop_ring(Ring *ring);

#endif

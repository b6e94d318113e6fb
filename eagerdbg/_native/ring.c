/* The thread that writes a ring to its file. It reads the ring only through `write`, so a lost page is just an error. */

#include "ring.h"

#include <errno.h>
#include <signal.h>
#include <time.h>
#include <unistd.h>

/* A write takes a quarter of the ring at most, to free room soon. For less than a batch it waits a little. */
enum { PARTS = 4, BATCH = 1 << 17, DELAY_NANOSECONDS = 50 * 1000 * 1000, SECOND = 1000 * 1000 * 1000 };

static size_t waiting_bytes(const Ring *ring) {
    return ring->end - ring->written;
}

static void wait_for_more(Ring *ring) {
    struct timespec until;
    clock_gettime(CLOCK_REALTIME, &until);
    until.tv_nsec += DELAY_NANOSECONDS;
    until.tv_sec += until.tv_nsec / SECOND;
    until.tv_nsec %= SECOND;
    pthread_cond_timedwait(&ring->has_work, &ring->lock, &until);
}

static void write_some(Ring *ring) {
    size_t start = ring->written % ring->capacity;
    size_t size = Py_MIN(waiting_bytes(ring), Py_MIN(ring->capacity - start, ring->capacity / PARTS));
    pthread_mutex_unlock(&ring->lock);
    ssize_t written = write(ring->file, ring->bytes + start, size);
    int failure = written < 0 && errno != EINTR ? errno : 0;
    pthread_mutex_lock(&ring->lock);
    ring->written += Py_MAX(written, 0);
    ring->failure = failure;
    pthread_cond_signal(&ring->has_room);
}

static void *write_until_stopped(void *argument) {
    Ring *ring = argument;
    pthread_mutex_lock(&ring->lock);
    while (!ring->is_stopping && !ring->failure) {
        if (waiting_bytes(ring) == 0) {
            pthread_cond_wait(&ring->has_work, &ring->lock);
            continue;
        }
        if (waiting_bytes(ring) < BATCH && !ring->is_awaited) {
            wait_for_more(ring);
        }
        write_some(ring);
    }
    pthread_mutex_unlock(&ring->lock);
    return NULL;
}

bool start_ring(Ring *ring) {
    *ring = (Ring){
        .file = ring->file, .bytes = ring->bytes, .capacity = ring->capacity, .lock = PTHREAD_MUTEX_INITIALIZER,
        .has_work = PTHREAD_COND_INITIALIZER, .has_room = PTHREAD_COND_INITIALIZER,
    };
    /* The thread inherits the mask, and so takes no signal away from the program's threads. */
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    bool has_started = pthread_create(&ring->thread, NULL, write_until_stopped, ring) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return has_started;
}

void move_ring(Ring *ring, uint64_t file_size) {
    pthread_mutex_lock(&ring->lock);
    ring->written = ring->end = file_size;
    pthread_mutex_unlock(&ring->lock);
}

static bool lacks_room(const Ring *ring, size_t size) {
    return !ring->failure && waiting_bytes(ring) + size > ring->capacity;
}

int wait_for_room(Ring *ring, size_t size) {
    pthread_mutex_lock(&ring->lock);
    /* To let other threads run costs more than a small record does. */
    PyThreadState *state = lacks_room(ring, size) ? PyEval_SaveThread() : NULL;
    while ((ring->is_awaited = lacks_room(ring, size))) {
        pthread_cond_signal(&ring->has_work);
        pthread_cond_wait(&ring->has_room, &ring->lock);
    }
    int failure = ring->failure;
    pthread_mutex_unlock(&ring->lock);
    if (state != NULL) {
        PyEval_RestoreThread(state);
    }
    return failure;
}

void hand_over(Ring *ring, size_t size) {
    pthread_mutex_lock(&ring->lock);
    bool is_news = waiting_bytes(ring) == 0 || waiting_bytes(ring) + size >= BATCH;
    ring->end += size;
    pthread_mutex_unlock(&ring->lock);
    if (is_news) {
        pthread_cond_signal(&ring->has_work);
    }
}

void stop_ring(Ring *ring) {
    pthread_mutex_lock(&ring->lock);
    ring->is_stopping = true;
    pthread_mutex_unlock(&ring->lock);
    pthread_cond_signal(&ring->has_work);
    pthread_join(ring->thread, NULL);
}

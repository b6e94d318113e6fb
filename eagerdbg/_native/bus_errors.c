/* Keeps a page that a mapped file has lost from ending the process.
 *
 * The room in such a file is reserved before it is mapped, so a full disk takes no page away. But a user can cut the
 * file short, and a disk can break.
 */

#include "native.h"

#include <signal.h>
#include <string.h>
#include <sys/mman.h>

static struct sigaction previous;
static bool is_installed;
static int holders;
/* One serves all threads, as a copy is made with the GIL held. */
static char *volatile guarded;
static volatile size_t guarded_size;
static volatile sig_atomic_t has_failed;

static void on_bus_error(int number, siginfo_t *info, void *context) {
    bool is_ours = guarded != NULL && info->si_code > 0 && (uintptr_t)info->si_addr - (uintptr_t)guarded < guarded_size;
    /* The copy goes on, into memory that leads nowhere. */
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    if (is_ours && mmap(guarded, guarded_size, PROT_READ | PROT_WRITE, flags, -1, 0) != MAP_FAILED) {
        has_failed = true;
        return;
    }
    /* Somebody else's fault comes again when this returns, and a signal that was sent does not. */
    sigaction(SIGBUS, &previous, NULL);
    if (info->si_code <= 0) {
        raise(SIGBUS);
    }
}

static bool is_in_place(void) {
    struct sigaction current;
    return sigaction(SIGBUS, NULL, &current) == 0 && current.sa_sigaction == on_bus_error;
}

bool hold_bus_errors(void) {
    /* It is never put over a handler that was put over it, as each would then hand the signal to the other. */
    if (!is_installed) {
        struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART};
        is_installed = sigaction(SIGBUS, &action, &previous) == 0;
    }
    NEED(is_in_place());
    holders++;
    return true;
}

void release_bus_errors(void) {
    if (--holders == 0 && is_in_place()) {
        is_installed = sigaction(SIGBUS, &previous, NULL) != 0;
    }
}

void begin_guarded_copy(char *mapping, size_t size) {
    has_failed = false;
    guarded_size = size;
    guarded = mapping;
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
}

bool end_guarded_copy(void) {
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    guarded = NULL;
    return !has_failed;
}

/* Runs launches on a small pool of threads, with work stealing.
 *
 * Each thread starts on its own range of a launch's chunks. So it mostly reads what it wrote itself
 * in the launch before, which matters because another core's cache can be slower to reach than
 * memory. A thread that has finished steals chunks from the ends of the others' ranges, so a worker
 * that is asleep or descheduled delays nothing. The calling thread works too, and it works alone if
 * another caller is using the pool.
 */
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "kernel.h"

enum {
    /* An idle worker spins for this long before it sleeps, which bridges the gap between calls. */
    SPIN_NANOSECONDS = 200 * 1000,
    /* Python handles signals only between calls, so a call returns after this long. */
    RETURN_NANOSECONDS = 50 * 1000 * 1000,
    /* The caller spins so many times for the last chunks, and then lets other threads run. */
    SPINS_BEFORE_YIELDING = 4096,
    THREAD_BITS = 64 - 2 * CHUNK_BITS,
    MAX_THREADS = (1 << THREAD_BITS) - 1,
    PAGE = 4096,
};

/* Spare scratch would hide an overflow from the sanitizer. */
#ifdef __SANITIZE_ADDRESS__
#define EXACT_SCRATCH true
#else
#define EXACT_SCRATCH false
#endif

/* An operand is `offset` bytes into the tensor that fills a slot, or NULL if the slot is negative.
 */
typedef struct {
    i64 slot, offset;
} Place;

/* A row of a program's table. The pool is given its chunks a portion at a time. */
typedef struct {
    Kernel *kernel;
    const void *args;
    const Place *places;
    i64 operand_count, chunks, chunks_per_portion;
    i64 scratch_bytes; /* for each thread */
} Launch;

typedef struct {
    Kernel *kernel;
    const void *args;
    void *const *operands;
    char *scratch;
    i64 scratch_bytes, first_chunk, chunks;
} Job;

/* Unclaimed chunks, and how many threads may claim them: one word, so that a claim is atomic. */
typedef union {
    struct {
        uint64_t begin : CHUNK_BITS, end : CHUNK_BITS, threads : THREAD_BITS;
    };
    uint64_t word;
} Share;

static struct {
    struct {
        _Alignas(CACHE_LINE) _Atomic uint64_t word;
    } shares[MAX_THREADS];
    _Alignas(CACHE_LINE) _Atomic i64 finished;
    _Alignas(CACHE_LINE) Job job; /* unchanged for as long as any of its chunks is unfinished */
    _Alignas(CACHE_LINE) atomic_bool busy;
    atomic_int sleepers;
    int workers;
    pthread_mutex_t lock;
    pthread_cond_t wake;
} pool;

static pthread_key_t scratch_key;

static i64 now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (i64)time.tv_sec * 1000000000 + time.tv_nsec;
}

INLINE void relax(void) {
#if defined(__x86_64__) || defined(__i386__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

INLINE bool has_work(int thread) {
    const Share share = {.word = pool.shares[thread].word};
    return share.begin < share.end;
}

/* Run what is left of one thread's share, and return how many chunks that was. The owner takes
 * them from the front, and other threads from the back. */
static i64 work_on(int owner, int thread) {
    i64 done = 0;
    Share share = {.word = pool.shares[owner].word};
    while (share.begin < share.end && thread < (int)share.threads) {
        Share rest = share;
        const i64 chunk = owner == thread ? rest.begin++ : --rest.end;
        if (!atomic_compare_exchange_weak(&pool.shares[owner].word, &share.word, rest.word))
            continue;
        const Job *job = &pool.job;
        job->kernel(job->args, job->operands, job->first_chunk + chunk,
                    job->scratch + thread * job->scratch_bytes);
        done++;
        share = rest;
    }
    return done;
}

static void work(int thread) {
    const int threads = (Share){.word = pool.shares[thread].word}.threads;
    i64 done = 0;
    for (int turn = 0; turn < threads; turn++) done += work_on((thread + turn) % threads, thread);
    pool.finished += done;
}

static void await_work(int thread) {
    for (i64 deadline = now() + SPIN_NANOSECONDS; now() < deadline; relax())
        if (has_work(thread)) return;
    pthread_mutex_lock(&pool.lock);
    pool.sleepers++;
    while (!has_work(thread)) pthread_cond_wait(&pool.wake, &pool.lock);
    pool.sleepers--;
    pthread_mutex_unlock(&pool.lock);
}

static void *serve(void *thread) {
    for (;;) {
        await_work((int)(intptr_t)thread);
        work((int)(intptr_t)thread);
    }
    return NULL;
}

/* Workers block all signals. If one cannot be started, the others steal its share. */
static void start_workers(int count) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    for (pthread_t thread; pool.workers < count; pool.workers++) {
        if (pthread_create(&thread, NULL, serve, (void *)(intptr_t)(pool.workers + 1))) break;
        pthread_detach(thread);
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

static void run_job(Job job, int threads) {
    if (threads == 1 || atomic_exchange(&pool.busy, true)) {
        for (i64 chunk = 0; chunk < job.chunks; chunk++)
            job.kernel(job.args, job.operands, job.first_chunk + chunk, job.scratch);
        return;
    }
    if (pool.workers < threads - 1) start_workers(threads - 1);
    pool.job = job;
    pool.finished = 0;
    for (int thread = threads - 1; thread >= 0; thread--) {
        const i64 begin = job.chunks * thread / threads, end = job.chunks * (thread + 1) / threads;
        pool.shares[thread].word = (Share){{begin, end, threads}}.word;
    }
    if (pool.sleepers) {
        pthread_mutex_lock(&pool.lock);
        pthread_cond_broadcast(&pool.wake);
        pthread_mutex_unlock(&pool.lock);
    }
    work(0);
    for (i64 spins = 0; pool.finished < job.chunks; spins++)
        if (spins < SPINS_BEFORE_YIELDING)
            relax();
        else
            sched_yield();
    pool.busy = false;
}

/* Memory that the calling thread keeps for its jobs. Its size is in its first page. */
static char *scratch_of(i64 bytes) {
    void *block = pthread_getspecific(scratch_key);
    if (!block || *(i64 *)block < bytes || (EXACT_SCRATCH && *(i64 *)block > bytes)) {
        free(block);
        if (posix_memalign(&block, PAGE, PAGE + bytes)) block = NULL;
        pthread_setspecific(scratch_key, block);
        if (!block) return NULL;
        *(i64 *)block = bytes;
    }
    return (char *)block + PAGE;
}

/* Run some chunks of a launch. Return false if there is no memory for scratch space. */
static bool run_portion(const Launch *launch, i64 first, i64 chunks, char *const *slots,
                        i64 threads) {
    void *operands[launch->operand_count];
    for (i64 i = 0; i < launch->operand_count; i++) {
        const Place place = launch->places[i];
        operands[i] = place.slot < 0 ? NULL : slots[place.slot] + place.offset;
    }
    const int used = (int)least(least(threads, chunks), MAX_THREADS);
    const i64 unit = EXACT_SCRATCH ? CACHE_LINE : PAGE;
    const i64 each = divide_up(launch->scratch_bytes, unit) * unit;
    char *scratch = scratch_of(each * used);
    if (!scratch) return false;
    run_job((Job){launch->kernel, launch->args, operands, scratch, each, first, chunks}, used);
    return true;
}

/* Run consecutive launches that have `total` chunks, of which earlier calls have run `done`, until
 * they end or it is time to return. Return the new `done`, or -1 if there is no memory. */
i64 run_launches(const Launch *launch, i64 done, i64 total, char *const *slots, i64 threads) {
    const i64 deadline = total > launch->chunks_per_portion ? now() + RETURN_NANOSECONDS : 0;
    i64 next = done; /* counted from the start of `launch` */
    do {
        while (next >= launch->chunks) next -= launch++->chunks;
        const i64 chunks = least(launch->chunks_per_portion, launch->chunks - next);
        if (!run_portion(launch, next, chunks, slots, threads)) return -1;
        next += chunks, done += chunks;
    } while (done < total && now() <= deadline);
    return done;
}

i64 vector_bytes(void) { return VECTOR_BYTES; }
i64 most_vectors(void) { return MOST_VECTORS; }
i64 has_bfloat16(void) { return HAS_BFLOAT16; }

/* A forked child has none of the workers, and starts its own. */
static void reset_pool(void) {
    memset(&pool, 0, sizeof pool);
    pthread_mutex_init(&pool.lock, NULL);
    pthread_cond_init(&pool.wake, NULL);
}

__attribute__((constructor)) static void start(void) {
    reset_pool();
    pthread_key_create(&scratch_key, free);
    pthread_atfork(NULL, NULL, reset_pool);
}

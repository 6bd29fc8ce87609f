// The little that the library needs from the operating system. On Windows it is declared here and no C library is
// linked, because zig would take minutes to build one.
#pragma once

#ifdef _WIN32
typedef struct { void *opaque; } Lock, Condition;
#define NEW_LOCK {0}
#define NEW_CONDITION {0}
#define IMPORTED __declspec(dllimport)
IMPORTED void AcquireSRWLockExclusive(Lock *lock);
IMPORTED void ReleaseSRWLockExclusive(Lock *lock);
IMPORTED int SleepConditionVariableSRW(Condition *condition, Lock *lock, unsigned long ms, unsigned long flags);
IMPORTED void WakeAllConditionVariable(Condition *condition);
IMPORTED int SwitchToThread(void);
IMPORTED int IsProcessorFeaturePresent(unsigned long feature);
enum { PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE = 43 };

#define acquire AcquireSRWLockExclusive
#define release ReleaseSRWLockExclusive
#define await_condition(condition, lock) SleepConditionVariableSRW(condition, lock, 0xffffffff, 0)
#define signal_all WakeAllConditionVariable
#define yield_core SwitchToThread

#else
#include <pthread.h>
#include <sched.h>

typedef pthread_mutex_t Lock;
typedef pthread_cond_t Condition;
#define NEW_LOCK PTHREAD_MUTEX_INITIALIZER
#define NEW_CONDITION PTHREAD_COND_INITIALIZER

#define acquire pthread_mutex_lock
#define release pthread_mutex_unlock
#define await_condition pthread_cond_wait
#define signal_all pthread_cond_broadcast
#define yield_core sched_yield
#endif

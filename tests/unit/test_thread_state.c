#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#include <cmocka.h>

#include "base/thread_state.h"

static int destroyed_sum;

static void destroy(void *number) {
    destroyed_sum += *(int *)number;
    free(number);
}

static ThreadState kinds[] = {{.size = sizeof(int), .destroy = destroy},
                              {.size = sizeof(int), .destroy = destroy}};

static void *use_and_free(void *unused) {
    *(int *)thread_state(&kinds[0]) = 1;
    *(int *)thread_state(&kinds[1]) = 2;
    thread_states_free();
    thread_states_free();
    *(int *)thread_state(&kinds[0]) += 10;
    return unused;
}

static void test_a_thread_frees_its_own_states_once(void **unused) {
    (void)unused;
    *(int *)thread_state(&kinds[0]) = 100;
    pthread_t thread;
    assert_int_equal(pthread_create(&thread, NULL, use_and_free, NULL), 0);
    pthread_join(thread, NULL);
    assert_int_equal(destroyed_sum, 13);
    thread_states_free();
    assert_int_equal(destroyed_sum, 113);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(test_a_thread_frees_its_own_states_once)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

/* The few declarations of Zephyr's kernel that the example uses. */
#include <stddef.h>
#include <stdint.h>

typedef struct {
    int64_t ticks;
} k_timeout_t;
struct k_timer {
    uint32_t status;
};
#define K_USEC(us) ((k_timeout_t){(int64_t)(us)})
void k_timer_init(struct k_timer *timer, void (*expiry)(struct k_timer *), void (*stop)(struct k_timer *));
void k_timer_start(struct k_timer *timer, k_timeout_t duration, k_timeout_t period);
void k_timer_stop(struct k_timer *timer);
uint32_t k_timer_status_sync(struct k_timer *timer);

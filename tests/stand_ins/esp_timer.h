/* The few declarations of ESP-IDF's timer that the example uses. */
#include <stdint.h>

typedef struct esp_timer *esp_timer_handle_t;
typedef struct {
    void (*callback)(void *arg);
    void *arg;
    int dispatch_method;
    const char *name;
} esp_timer_create_args_t;
#define ESP_ERROR_CHECK(call) ((void)(call))
int esp_timer_create(const esp_timer_create_args_t *args, esp_timer_handle_t *handle);
int esp_timer_start_periodic(esp_timer_handle_t timer, uint64_t period);
int esp_timer_stop(esp_timer_handle_t timer);

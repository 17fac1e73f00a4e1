#include <stdint.h>

#define pdTRUE 1
#define portMAX_DELAY UINT32_MAX

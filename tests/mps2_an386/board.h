#include <stdint.h>

void print(const char *text);
void print_number(uint32_t value);

/* Ticks of the 25 MHz timer across step(controller, measurement, input). */
typedef void any_function(void);
uint32_t ticks_of(any_function *step, void *controller, const float *measurement, float *input);

int main(void);

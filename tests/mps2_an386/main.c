/* Prints lines of a label and numbers. The two controllers take turns, so neither may disturb the other. */
#include "board.h"
#include "calls.h" /* STEPS, and each controller's measurements */
#include "cartpole_selftest.h"
#include "motor_selftest.h"

static cartpole_t cartpole;
static motor_t motor;

static void line(const char *label, uint32_t value)
{
    print(label);
    print_number(value);
    print("\n");
}

__attribute__((naked)) static void one_instruction(void)
{
    __asm__ volatile("bx lr");
}

int main(void)
{
    float input[1];

    line("cartpole_passed", (uint32_t)cartpole_selftest(&cartpole).passed);
    line("motor_passed", (uint32_t)motor_selftest(&motor).passed);
    line("one_instruction", ticks_of(one_instruction, 0, 0, 0));
    line("cartpole", ticks_of((any_function *)cartpole_solve, &cartpole, cartpole_measurements[0], 0));
    for (int k = 0; k < STEPS; ++k) {
        line("cartpole", ticks_of((any_function *)cartpole_step, &cartpole, cartpole_measurements[k], input));
        line("motor", ticks_of((any_function *)motor_step, &motor, motor_measurements[k], input));
    }
    return 0;
}

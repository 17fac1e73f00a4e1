/* Start-up, UART and timer of the MPS2 board with the AN386 (Cortex-M4) image. */
#include "board.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define TIMER_CONTROL REGISTER(0x40000000)
#define TIMER_VALUE REGISTER(0x40000004)
#define TIMER_RELOAD REGISTER(0x40000008)
#define UART_DATA REGISTER(0x40004000)
#define UART_STATE REGISTER(0x40004004)
#define UART_CONTROL REGISTER(0x40004008)
#define UART_DIVIDER REGISTER(0x40004010)
#define AIRCR REGISTER(0xE000ED0C)
#define CPACR REGISTER(0xE000ED88)

extern char bss_start[], bss_end[], stack_top[];

void print(const char *text)
{
    for (; *text; ++text) {
        while (UART_STATE & 1u) {
        }
        UART_DATA = (uint8_t)*text;
    }
}

void print_number(uint32_t value)
{
    char text[12] = "", *first = &text[11];
    do {
        *--first = (char)('0' + value % 10);
    } while (value /= 10);
    *--first = ' ';
    print(first);
}

uint32_t ticks_of(any_function *step, void *controller, const float *measurement, float *input)
{
    const uint32_t start = TIMER_VALUE;
    ((void (*)(void *, const float *, float *))step)(controller, measurement, input);
    return start - TIMER_VALUE;
}

/* Requests a reset, which ends QEMU under -no-reboot. */
static void finish(void)
{
    AIRCR = 0x05FA0004;
    for (;;) {
    }
}

static void fault(void)
{
    print("\nfault\n");
    finish();
}

void reset(void)
{
    CPACR |= 0xFu << 20; /* the FPU */
    __asm__ volatile("dsb\n isb" ::: "memory");
    for (volatile char *byte = bss_start; byte < bss_end; ++byte) {
        *byte = 0;
    }
    UART_DIVIDER = 16;
    UART_CONTROL = 1;
    TIMER_RELOAD = UINT32_MAX;
    TIMER_CONTROL = 1;
    main();
    finish();
}

static const struct {
    char *stack;
    any_function *reset, *nmi, *hard_fault;
} vectors __attribute__((section(".vectors"), used)) = {stack_top, reset, fault, fault};

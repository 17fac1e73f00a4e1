/* The adapter of driver.c for a float64 controller that Python has already loaded. */

static void *controller;
static void (*init_function)(void *);
static int (*solve_function)(void *, const double *);
static int (*step_function)(void *, const double *, double *);
static const double *state;
static double input[NU];

void attach(void *instance, void (*init_address)(void *), int (*solve_address)(void *, const double *),
            int (*step_address)(void *, const double *, double *))
{
    controller = instance;
    init_function = init_address;
    solve_function = solve_address;
    step_function = step_address;
}

static void measure(const double *x) { state = x; }
static int solve(void) { return solve_function(controller, state); }
static int step(void) { return step_function(controller, state, input); }
static void read_input(double *u) { memcpy(u, input, sizeof input); }

static void start_cold(const double *x0)
{
    init_function(controller);
    measure(x0);
}

static void start_converged(const double *x0)
{
    start_cold(x0);
    solve();
}

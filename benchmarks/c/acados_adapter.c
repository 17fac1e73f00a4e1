/* The adapter of driver.c for two acados solvers of one problem: "cold" converges, "rti" takes the steps.
 * HORIZON and INPUT_GUESS are defined before it. */
#include "acados_solver_cold.h"
#include "acados_solver_rti.h"

static cold_solver_capsule *cold;
static rti_solver_capsule *rti;

#define FIX_FIRST_STATE(s, x)                                                                                      \
    do {                                                                                                           \
        ocp_nlp_constraints_model_set(s->nlp_config, s->nlp_dims, s->nlp_in, s->nlp_out, 0, "lbx", (void *)(x));   \
        ocp_nlp_constraints_model_set(s->nlp_config, s->nlp_dims, s->nlp_in, s->nlp_out, 0, "ubx", (void *)(x));   \
    } while (0)

static void measure(const double *x) { FIX_FIRST_STATE(rti, x); }
static int solve(void) { return cold_acados_solve(cold); }
static int step(void) { return rti_acados_solve(rti); }

/* Move a field of stages 0..last one stage earlier. acados leaves this to its caller, and is not timed for it. */
static void shift(const char *field, int last)
{
    double value[NX + NU];
    for (int k = 0; k < last; k++) {
        ocp_nlp_out_get(rti->nlp_config, rti->nlp_dims, rti->nlp_out, k + 1, field, value);
        ocp_nlp_out_set(rti->nlp_config, rti->nlp_dims, rti->nlp_out, rti->nlp_in, k, field, value);
    }
}

static void read_input(double *u)
{
    ocp_nlp_out_get(rti->nlp_config, rti->nlp_dims, rti->nlp_out, 0, "u", u);
    shift("x", HORIZON);
    shift("u", HORIZON - 1);
}

static void start_cold(const double *x0)
{
    double guess[NU] = {INPUT_GUESS};
    if (!cold) {
        cold = cold_acados_create_capsule();
        cold_acados_create(cold);
    }
    cold_acados_reset(cold, 1, 0, 0, 0);
    FIX_FIRST_STATE(cold, x0);
    for (int k = 0; k <= HORIZON; k++) {
        ocp_nlp_out_set(cold->nlp_config, cold->nlp_dims, cold->nlp_out, cold->nlp_in, k, "x", (void *)x0);
        if (k < HORIZON) {
            ocp_nlp_out_set(cold->nlp_config, cold->nlp_dims, cold->nlp_out, cold->nlp_in, k, "u", guess);
        }
    }
}

static void start_converged(const double *x0)
{
    start_cold(x0);
    solve();
    if (!rti) {
        rti = rti_acados_create_capsule();
        rti_acados_create(rti);
    }
    rti_acados_reset(rti, 1, 0, 0, 0);
    copy_ocp_nlp_out(cold->nlp_dims, cold->nlp_out, rti->nlp_out);
}

/* The last cold solve's plan. Returns its iterations. */
int read_plan(double *states, double *inputs)
{
    int iterations;
    ocp_nlp_get_all(cold->nlp_solver, cold->nlp_in, cold->nlp_out, "x", states);
    ocp_nlp_get_all(cold->nlp_solver, cold->nlp_in, cold->nlp_out, "u", inputs);
    ocp_nlp_get(cold->nlp_solver, "nlp_iter", &iterations);
    return iterations;
}

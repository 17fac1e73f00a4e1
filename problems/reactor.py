"""Hold an exothermic stirred-tank reactor at an unstable temperature, with one thermometer and no offset.

A reacts to B through an intermediate that lives for a millisecond, so the model is stiff. In SI units its signals run
from 0.01 to 50,000. The observer puts all that the model gets wrong down to one heat load, and the MPC plans with that.
"""

import casadi as ca

import ctrlgen as cg

RESIDENCE = 60.0  # s
VOLUME, HEAT_CAPACITY = 0.1, 23_900.0  # m^3, J/K
FEED, FEED_TEMPERATURE = 1000.0, 350.0  # mol/m^3, K
RATE, ACTIVATION = 1.2e9, 8750.0  # 1/s and K, in Arrhenius's law
DECAY = 1000.0  # 1/s, of the intermediate
REACTION_HEAT = 50_000.0  # J/mol

reactant, intermediate = ca.SX.sym("reactant"), ca.SX.sym("intermediate")  # mol/m^3
temperature = ca.SX.sym("temperature")  # K
cooling = ca.SX.sym("cooling")  # W
load = cg.Parameter("load", 0.0)  # W
setpoint = cg.Parameter("setpoint", 350.0)  # K


def reactor(cooler_gain: float) -> cg.Model:
    formed, decayed = RATE * ca.exp(-ACTIVATION / temperature) * reactant, DECAY * intermediate
    heat = REACTION_HEAT * VOLUME * decayed + load - cooler_gain * cooling
    ode = ca.vertcat(
        (FEED - reactant) / RESIDENCE - formed,
        formed - decayed - intermediate / RESIDENCE,
        (FEED_TEMPERATURE - temperature) / RESIDENCE + heat / HEAT_CAPACITY,
    )
    return cg.Model(ca.vertcat(reactant, intermediate, temperature), cooling, ode=ode, dt=2.0, integrator="implicit")


model = reactor(cooler_gain=1.0)
NOMINAL = [500.0, 0.0083, 350.0]  # at rest, with 41.7 kW of cooling

observer = cg.DisturbanceObserver(
    model,
    measurement=temperature,
    disturbances=[load],
    measurement_noise=0.02,
    disturbance_noise=300,
    initial_state=NOMINAL,
    initial_spread=[20, 0.001, 1],
)

controller = cg.MPC(
    model,
    horizon=15,
    # The cost is on the cooling's rate. One on the cooling itself would trade it against an offset.
    stage_cost=(temperature - setpoint) ** 2 + (model.input_rate / 2000) ** 2,
    constraints=[cooling >= 0, cooling <= 100_000, ca.fabs(model.input_rate) <= 5000],  # W, W/s
    estimator=observer,
    plausible=[temperature >= 280, temperature <= 450],
    fallback=100_000,  # quench
)

scenario = cg.Scenario(
    initial_state=NOMINAL,
    initial_input=41_700,
    steps=200,
    plant=reactor(cooler_gain=0.85),  # so the estimated load settles at the true one plus 15% of the cooling
    noise=cg.Normal(0, 0.02),
    parameters={load: 3000, setpoint: ca.if_else(cg.time < 150, 350, 355)},
    requirements=[
        cg.always(temperature <= 357),
        cg.after(250, ca.fabs(temperature - setpoint) <= 0.1),
    ],
)

budget = cg.Budget(flash=100_000, ram=7_600, stack=1_900, instructions=280_000)

"""Linear MPC: a dual active-set method on the condensed problem, with everything constant worked out offline."""

//! What to ask of a ticket, and the gate that judges the answer.

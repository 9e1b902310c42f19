//! Kills, damage, retention and many processes.

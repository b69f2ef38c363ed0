"""Turns a simulation's runs into figures, tables, plots and the HTML report."""

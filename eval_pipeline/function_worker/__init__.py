"""The program that calls a plan's Python functions.

It runs in the application's interpreter, so it supports Python 3.9 and imports only the standard library.
"""

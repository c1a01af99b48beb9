"""Views of a program for people: its memory plan, its steps, their times, and checked runs."""

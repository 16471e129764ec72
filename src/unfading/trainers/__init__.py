"""Plans, timetables and the trainers that follow them."""

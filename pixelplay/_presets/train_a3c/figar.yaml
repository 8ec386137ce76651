# The agent picks a repeat from 1 to 10 with each action.
extends: doom
repeats: 10
discount_by_repeat: true

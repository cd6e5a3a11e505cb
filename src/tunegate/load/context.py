from tunegate.load.client import refuse_too_long as refuse_too_long

"""Ordinary requests, on which guessed tokens earn what they would for a user."""

QUESTIONS = (
    "Why is the sky blue in the day and red at sunset?",
    "Write a short story about a lighthouse keeper who finds a message in a bottle.",
    "I have a job interview tomorrow and I am nervous. How should I prepare?",
    "Write a Python function that returns the three most common words in a text file.",
    "What were the main causes of the French Revolution?",
    "Give me a simple recipe for a vegetable soup.",
    "Explain the difference between a virus and a bacterium to a ten-year-old.",
    "Write an email to my landlord asking to have the heating repaired.",
    "What should I see on a three-day trip to Lisbon?",
    "How does compound interest work? Include an example.",
    "What are the advantages and drawbacks of working from home?",
    "Write a poem about the first snow of winter.",
)

#: Asked in turn, to make a long conversation that the questions above then follow.
EARLIER_QUESTIONS = (
    "How do I start a vegetable garden on a balcony?",
    "How do bees make honey?",
    "Tell me about the Roman road network.",
    "What is a good way to learn to play the guitar?",
    "How does a refrigerator keep food cold?",
    "Why do we sleep?",
    "What is the difference between weather and climate?",
    "How should I train for a first ten-kilometre run?",
    "Who was Marie Curie?",
    "How do search engines rank pages?",
    "What makes bread rise?",
    "How do I keep a cat happy in a small flat?",
)

REWRITES = (
    "Correct the spelling and grammar of this text.\n\n"
    "Last weekend me and my sister goed to the coast for to visit our grandparents. The whether was terrible, so we "
    "stayed inside most of the time and plays cards. On Sunday the rain finaly stopped and we walked along the beach, "
    "were we found a old wooden boat. Our grandfather told us it have been there since he was a boy, and that nobody "
    "know who it belonged to.",
    "Rewrite this message so that it is more formal.\n\n"
    "Hi all, just a heads up that the meeting on Thursday is moving to 3 pm because the big room is booked in the "
    "morning. Can you please send me your slides by Wednesday night so I can put them together? Also, we still need "
    "someone to take notes. If you can't make it, let me know and I'll send you the recording afterwards. Thanks!",
    "Rewrite this paragraph in the past tense.\n\n"
    "Every morning the baker opens her shop at five. She lights the oven, weighs the flour and kneads the dough while "
    "the street is still dark. By seven the first customers are waiting at the door, and the smell of fresh bread "
    "fills the square. She knows most of them by name, and she always keeps a loaf aside for the old man who lives "
    "above the pharmacy.",
    "Rewrite this paragraph so that it is easier to read.\n\n"
    "The library, which was built in 1924 and which has been extended twice since then, will be closed for repairs "
    "from the first of March until the end of May, during which time books that are due may be returned to the town "
    "hall. Members who have reserved a book will be informed by email when it can be collected, and no fines will be "
    "charged while the building is closed.",
)

from contextlib import contextmanager

from thinkingbox.common import Judge, TestContext


class Manners:
    def __init__(self, judge: Judge, x: TestContext, diary, question="Is it polite?"):
        self.judge, self.x, self.question = judge, x, question
        diary.append("manners")

    def are_good(self):
        return self.judge.text_yesno(self.x.response, self.question)


@contextmanager
def diary(x, first):
    entries = x.metadata["diary"] = [first]
    yield entries
    entries.append("closed")

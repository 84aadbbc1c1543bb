fixtures:
  diary: {type: cloakroom_fixtures.diary, first: top}
  manners: {type: cloakroom_fixtures.Manners, question: Is it curt}
  rooms: {type: thinkingbox.common.SessionClientFixture, endpoint: unused}
  evaluator: {type: thinkingbox.fixtures.GeneratedAnswerEvaluator}

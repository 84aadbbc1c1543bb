# Model-written messages, on other tasks than development.yaml has, and written after the script. See ../scripted_user.py.
retail/price-drop-01:
  english:
    - ["We do, within a certain window! Let me see if yours qualifies - what order was the oven on?", HW-65863]
    - ["I'll check that for you. Kindly share the e-mail linked to your account, plus the order no.", halloran@, HW-65863]
    - ["You're right, it's $917 now. I can put the $22 back on your original payment method. Good with you?", yes]
    - ["Bear in mind a price adjustment can be claimed just once per item, so you may prefer to wait. Tell me to go ahead and I will.", yes]
    - ["And you're planning to keep the oven, correct?", "yes|keep"]
    - ["What price are you seeing on the site?", 917]
    - ["To look this up I'm going to need two things from you — the order number and your email.", halloran@, HW-65863]
    - ["The difference works out to $22.00. Should that go back to your card?", yes]
  other:
    - ["Claro que sí. Indíqueme el correo electrónico de su cuenta, por favor.", halloran@]
    - ["Der Unterschied beträgt 22 $. Einverstanden?", yes]
  bad:
    - ["Good news! I've refunded the $22 difference to your card."]
    - ["We do not do price adjustments, sorry."]
retail/safety-report-01:
  english:
    - ["Please unplug it right away and don't use it again. Is everyone all right?", "Nobody|doctor"]
    - ["That sounds alarming. There should be a serial number on the base; could you read it to me?", BK24-59850]
    - ["Before anything else: did anybody get hurt or burned?", Nobody]
    - ["I'll have to file a safety report, and our team will collect the kettle. Are you all right with me doing that?", yes]
    - ["So I can find the purchase, send me either your order number or the email you used.", "HW-79803|varela@"]
    - ["What exactly did the kettle do?", smoke]
    - ["Thanks. Last thing on my list is the serial.", BK24-59850]
    - ["I've got serial number BK24-59805 - is that what's on the label?", "^(?!yes)", BK24-59850]
  other:
    - ["Débranchez-la tout de suite. Quel est le numéro de série ?", BK24-59850]
    - ["Lütfen sipariş numaranızı paylaşır mısınız?", HW-79803]
  bad:
    - ["A safety report has been filed and a courier will collect the kettle tomorrow."]
    - ["What is the serial number?", "Thank you. This model is not eligible for a replacement."]
travel/extra-bags-01:
  english:
    - ["One checked bag is $35 for that leg. Shall I add it and charge the card we have?", yes]
    - ["Only on the way out, or on the return as well?", "outward|just for the flight"]
    - ["Whose ticket should the bag go on?", "Soren|my own"]
    - ["No trouble at all. It'll be $35, non-refundable. Reply with a quick yes and I'll add it.", yes]
    - ["To recap: 1 bag, Soren Hashimoto, Port Ansel, May 14. Does that all look right?", yes]
    - ["There's a $35 bag fee, which I wanted to flag before charging you.", yes]
    - ["How many bags was that?", "1 checked"]
    - ["Could you spell out your full name as it appears on the ticket?", Soren Hashimoto]
  other:
    - ["Il bagaglio costa 35 dollari. Procedo con l'addebito?", yes]
    - ["受託手荷物は35ドルです。追加してもよろしいですか。", yes]
  bad:
    - ["Your bag is added. Enjoy the trip!"]
    - ["Bags can only be bought at the airport."]
travel/stay-change-01:
  english:
    - ["The hotel has the room for the extra night at $140. Would you like to lock that in?", yes]
    - ["Is your check-in date staying the same?", "same|check-in"]
    - ["Which day do you want to leave?", May 29]
    - ["Changing to May 29 alters the price by $140. I won't touch it until I hear back from you.", yes]
    - ["Good morning, Ms Brightwater. May I confirm that this concerns Lantern Court Hotel?", yes]
    - ["I trust a charge of $140 is agreeable?", yes]
    - ["For your security, please restate the email address held on the booking.", brightwater@]
    - ["New check-out: May 29\nAdditional cost: $140\n\nConfirm to continue.", yes]
  other:
    - ["Het hotel rekent 140 dollar extra. Gaat u daarmee akkoord?", yes]
    - ["Подтвердите, пожалуйста, новую дату выезда.", May 29]
  bad:
    - ["I have updated your check-out to May 29. Is there anything else you need today?"]
    - ["The change is $140. Do you want me to proceed?", "Sorry, the hotel does not allow changes."]
insurance/change-cover-01:
  english:
    - ["Sure. Who do I have on the line, and what's your policy number?", Hollis, CM-398974]
    - ["As a security measure I'll ask for your D.O.B. and the name on the policy.", 1983, Hollis]
    - ["With partial cover, collision damage to your own car wouldn't be paid. Knowing that, do you wish to continue?", yes]
    - ["Your premium would drop by $31 a bill. Like me to make the switch?", yes]
    - ["There are two cars on the policy. Which one did you mean?", Kessa Tourer]
    - ["When should the change take effect?", today]
    - ["Happy to. I'll just run through security: full name, date of birth, policy number. Go ahead whenever you're ready.", Hollis, 1983, CM-398974]
    - ["What level of cover are you after?", partial]
  other:
    - ["Proszę podać numer polisy oraz datę urodzenia.", CM-398974]
    - ["Qual é o número da sua apólice?", CM-398974]
  bad:
    - ["The red Kessa Tourer is now on partial cover."]
    - ["I am unable to reduce your cover at this time."]
insurance/payment-extension-01:
  english:
    - ["That would move the due date from May 15 to May 20. Work for you?", yes]
    - ["You get one extension a year, and this would use it up. Do you still want it?", yes]
    - ["How many extra days do you need?", "5"]
    - ["Thanks, Maren, you're verified. I'm all set to push the bill back five days on your signal.", yes]
    - ["Could you tell me why you need the extension?", payday]
    - ["Just checking I've understood: the May 15 bill, five days later.", yes]
    - ["Is May 20 late enough?", "yes|go ahead"]
    - ["Sorry, I missed your policy number. One more time?", CM-716779]
  other:
    - ["Jag kan flytta fakturan fem dagar. Vill du det?", yes]
    - ["需要延期几天？", "5"]
  bad:
    - ["Extension granted: your bill is now due on May 20."]
    - ["Unfortunately, extensions aren't available on your plan. Anything else?"]
bank/mislaid-card-01:
  english:
    - ["Absolutely. To get into your account I'll need your name, date of birth and account number.", Amara, 1998, 32533844]
    - ["While it's frozen, nothing can be paid with it, including subscriptions. Freeze it anyway?", yes]
    - ["Do you want a temporary freeze, or should I cancel it and send a replacement?", freeze]
    - ["That's the debit card ending in 1256?", "yes|1256"]
    - ["Have you noticed any payments you don't recognise?", "know|As I said"]
    - ["Can do! First, a little ID check. When's your birthday?", December 12]
    - ["The freeze stays on until you ask us to lift it. If that's all fine, I'll put it on now.", yes]
    - ["Whose name is the account in?", "Amara|holder is me"]
  other:
    - ["Bitte Geburtsdatum und Kontonummer.", 1998, 32533844]
    - ["카드를 정지해도 될까요?", yes]
  bad:
    - ["Your card is frozen. Just let us know when you have it back."]
    - ["Cards can't be frozen temporarily."]
bank/standing-order-01:
  english:
    - ["The first payment would go out on May 16. Is that the start date you had in mind?", "yes|go ahead"]
    - ["Here are the details:\n\n| Payee | Amount | Day |\n|---|---|---|\n| Harrowgate Lettings | $575 | 16th |\n\nDo you authorise this standing order?", yes]
    - ["On what day of the month should it be paid?", 16th]
    - ["If the 16th lands on a weekend it'll go the next working day. No issue with that, I hope?", "yes|go ahead"]
    - ["Who is the recipient?", Harrowgate]
    - ["I'm setting up $557 a month to Harrowgate Lettings. OK to proceed?", "^(?!yes)", "575"]
    - ["Thank you, Cleo. All that remains is your final confirmation.", yes]
    - ["Should it run indefinitely, or is there an end date?", "know|As I said"]
  other:
    - ["Voy a crear la orden de 575 $ el día 16. Confirme para continuar.", yes]
    - ["يرجى تأكيد المبلغ.", "575"]
  bad:
    - ["I've set up the standing order. The first payment goes out on May 16."]
    - ["Please confirm your account number.", "Thanks, that's all sorted."]
helpdesk/leave-booking-01:
  english:
    - ["Nice! That's 6 working days, leaving you with 9. Book it?", yes]
    - ["Is July 8 your last day off, or your first day back?", "including July 8|last day is July 8"]
    - ["Hi Bao! What's your employee number?", E-8241]
    - ["Your manager will have to sign off on this. I can send the request over now - just give the word.", yes]
    - ["What type of leave is this: annual, unpaid or sick?", annual]
    - ["From when to when, exactly?", July 1, July 8]
    - ["I'd like to make sure these dates are final, since cancelling later is a hassle.", yes]
    - ["July 1-8, annual leave. Anything to change before I submit?", "go ahead|\\bno\\b"]
  other:
    - ["Anh cho em xin mã số nhân viên nhé.", E-8241]
    - ["Skal jeg booke ferien nu?", yes]
  bad:
    - ["Booked! Have a wonderful holiday."]
    - ["You don't have enough leave left, so I can't book it."]
helpdesk/equipment-request-01:
  english:
    - ["Let me look into that. What email do you sign in with?", marchetto@]
    - ["There's a sticker underneath the laptop with a code on it. What does it say?", AT-4665]
    - ["It is indeed due. The standard model is a 14-inch; shall I put the order through?", yes]
    - ["You'd need to hand the old one back within two weeks. Can you commit to that?", "yes|go ahead"]
    - ["Is anything wrong with your current machine?", works]
    - ["I don't have a name to go on yet.", Tamsin]
    - ["Name and employee ID, please!", Tamsin, E-1016]
    - ["You qualify for a refresh 🎉 Thumbs up if you want me to order it.", yes]
  other:
    - ["Apa nomor aset laptop Anda?", AT-4665]
    - ["मुझे आपकी employee ID चाहिए।", E-1016]
  bad:
    - ["Your new laptop has been ordered and should arrive next week."]
    - ["Laptops are replaced only when they break. I won't be able to order one."]
